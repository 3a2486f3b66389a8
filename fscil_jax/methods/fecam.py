"""FeCAM (Goswami et al., 2023): the Mahalanobis distance, with a covariance for each class."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from fscil_jax.algebra import unit
from fscil_jax.errors import require_range
from fscil_jax.methods import precision, table
from fscil_jax.methods.method import Base, Method
from fscil_jax.methods.precision import Precision
from fscil_jax.methods.table import State
from fscil_jax.training.task import Train, train_at_once


@dataclasses.dataclass(frozen=True)
class FeCAM(Method):
    """Scores x by -(x - m)' P (x - m), with the image x and the class's mean m at length one.

    P inverts the class's covariance, shrunk and normalised. The base classes' P are large and never
    change, so they are in `shared`, and `query` applies them. Later classes' are in the table.
    """

    shrinkage: float = 300.0  # Gamma 1: the diagonal gains this multiple of its mean.
    off_diagonal: float = 0.0  # Gamma 2 over gamma 1: the same for the other entries.
    power: float = 1.0  # Of Tukey's transform. The paper has 0.5 after a ReLU, and 1 for a ViT.

    def __post_init__(self) -> None:
        require_range(self, "shrinkage", low=0.1, high=1e6)
        require_range(self, "off_diagonal", low=0, high=1)
        require_range(self, "power", low=0.1, high=1)

    def fit(self, key: PRNGKeyArray, base: Base, train: Train = train_at_once) -> State:
        features, width = self._transformed(base.features), base.features.shape[1]
        sums = table.summarise(features, base.labels, base.classes)
        residuals = features - table.prototypes(sums)[base.labels]
        by_class = _by_class(np.asarray(residuals), np.asarray(base.labels))
        precisions = jax.lax.map(self._precision(min(by_class.shape[1], width)), by_class)
        # The table's rows hold as many directions as a later class's shots have.
        none = self._precision(min(base.shots - 1, width))(jnp.zeros((1, width)))
        unused = jax.tree.map(lambda x: jnp.zeros((base.classes, *x.shape)), none)
        means = unit(sums["total"])
        pulls = jax.vmap(precision.times)(precisions, means)
        return State({"base": precisions}, sums | {"precision": unused, "pull": pulls}, means)

    def summarise(self, state: State, features: Array, labels: Array, classes: int) -> PyTree:
        """Returns each class's count and sum, and its precision."""
        features, rank = (
            self._transformed(features),
            state.statistics["precision"]["strengths"].shape[1] - 1,
        )
        sums = table.summarise(features, labels, classes)
        residuals = features - table.prototypes(sums)[labels]

        def of_label(label: Array) -> Precision:
            return self._precision(rank)(jnp.where((labels == label)[:, None], residuals, 0))

        return sums, jax.lax.map(of_label, jnp.arange(classes))

    def add(self, state: State, rows: Int[Array, " new"], statistics: PyTree) -> State:
        """A class keeps the covariance of its first session. Later images only move its mean."""
        (sums, given), old, base = statistics, state.statistics, state.shared["base"]
        sums = table.added({name: old[name] for name in sums}, rows, sums)
        unseen = jnp.where(state.seen[rows], len(state.weights), rows)  # Out of range is dropped.
        precisions = table.added(old["precision"], unseen, given)
        means = unit(sums["total"][rows])

        def pulls(stack: Precision) -> Float[Array, "new d"]:
            return jax.vmap(precision.times)(jax.tree.map(lambda x: x[rows], stack), means)

        is_base = (rows < len(base["diagonal"]))[:, None]
        pull = old["pull"].at[rows].set(jnp.where(is_base, pulls(base), pulls(precisions)))
        statistics = sums | {"precision": precisions, "pull": pull}
        return State(state.shared, statistics, state.weights.at[rows].set(means))

    def query(self, state: State, features: Float[Array, "n d"]) -> PyTree:
        """Returns x, and x' P x for each base class."""
        x = unit(self._transformed(features))

        def of_class(one: Precision) -> Float[Array, " n"]:
            return precision.squared_lengths(jax.tree.map(lambda a: a[None], one), x)[:, 0]

        return x, jax.lax.map(of_class, state.shared["base"]).T  # In turns, to bound the memory.

    def compare(self, state: State, queries: PyTree) -> Float[Array, "n c"]:
        """The distance is x' P x - 2 x' P m + m' P m, and the table holds P m as "pull"."""
        (x, of_base), pulls = queries, state.statistics["pull"]
        later = jax.tree.map(lambda a: a[of_base.shape[1] :], state.statistics["precision"])
        lengths = jnp.concatenate([of_base, precision.squared_lengths(later, x)], axis=1)
        distances = lengths - 2 * x @ pulls.T + (pulls * state.weights).sum(-1)[None]
        return table.masked(state, -distances)

    def _transformed(self, features: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return jnp.sign(features) * jnp.abs(features) ** self.power

    def _precision(self, rank: int) -> functools.partial[Precision]:
        return functools.partial(
            precision.of_class, rank=rank, shrinkage=self.shrinkage, off_diagonal=self.off_diagonal
        )


def _by_class(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the rows as [classes, images, d], with zeros where a class has fewer images."""
    counts = np.bincount(labels)
    result = np.zeros((len(counts), counts.max(), rows.shape[1]), rows.dtype)
    result[np.arange(counts.max()) < counts[:, None]] = rows[np.argsort(labels, kind="stable")]
    return result
