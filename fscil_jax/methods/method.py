"""What every method is: settings, and three pure functions over a `State`."""

import abc
import dataclasses
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from fscil_jax.algebra import unit
from fscil_jax.methods import table
from fscil_jax.methods.table import State, Statistics
from fscil_jax.training.task import Train, train_at_once


class Base(NamedTuple):
    """The base session as a method sees it, and the shape of the sessions to come."""

    features: Float[Array, "n d"]
    labels: Int[Array, " n"]
    classes: int
    ways: int
    shots: int
    classifier: Float[Array, "c d"] | None = None  # Trained on these features, if any was.

    def statistics(self) -> Statistics:
        return table.summarise(self.features, self.labels, self.classes)

    def means(self) -> Float[Array, "c d"]:
        """Returns the normalised class means."""
        return unit(table.prototypes(self.statistics()))

    def trained_weights(self) -> Float[Array, "c d"]:
        """Returns the normalised classifier weights; without a classifier, the means."""
        return self.means() if self.classifier is None else unit(self.classifier)


class Session(NamedTuple):
    """The classes that `add` is writing, and those that they may look at."""

    prototypes: Float[Array, "new d"]
    is_new: Bool[Array, " new"]  # False for padding.
    is_old: Bool[Array, " c"]


@dataclasses.dataclass(frozen=True)
class Method(abc.ABC):
    """Subclasses define `fit` and `generate`. Their fields are `config.methods.<name>`."""

    view: str = "last"  # "<encoder>/<view>", or a view of the first encoder.

    @property
    def views(self) -> PyTree[str]:
        """The views to read. Features arrive as a pytree of the same shape."""
        return self.view

    @abc.abstractmethod
    def fit(self, key: PRNGKeyArray, base: Base, train: Train = train_at_once) -> State:
        """Returns the state after the base session, with one row per base class."""

    @abc.abstractmethod
    def generate(self, state: State, session: Session) -> Float[Array, "new d"]:
        """Returns the weights of a session's classes."""

    def summarise(self, state: State, features: PyTree, labels: Array, classes: int) -> Statistics:
        """Returns the per-class sums that `add` takes."""
        return table.summarise(features, labels, classes)

    def add(self, state: State, rows: Int[Array, " new"], statistics: Statistics) -> State:
        """Returns the state with `statistics` added to the distinct `rows` (BiAG's Equations 5, 6).

        A row that is already seen is refined. Entries with a count of zero are padding. No other
        row changes.
        """
        chex.assert_tree_shape_prefix(statistics, rows.shape)
        is_new = statistics["count"] > 0
        rows = jnp.where(is_new, rows, len(state.weights))  # Out of range: writes are dropped.
        totals = jax.tree.map(lambda a, b: a.at[rows].add(b), state.statistics, statistics)
        prototypes = table.prototypes(jax.tree.map(lambda a: a[rows], totals))
        session = Session(prototypes, is_new, is_old=state.seen.at[rows].set(False))
        weights = state.weights.at[rows].set(self.generate(state, session))
        return State(state.shared, totals, weights)

    def score(self, state: State, features: Float[Array, "n d"]) -> Float[Array, "n c"]:
        """Returns each image's score for each class, and minus infinity for unseen rows."""
        chex.assert_rank(features, 2)
        return jnp.where(state.seen[None], unit(features) @ state.weights.T, -jnp.inf)
