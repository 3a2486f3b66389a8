"""RHD's meta-training: episodes through the softabs memory (TLCE's Section 3.1.1)."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from fscil_jax.errors import require, require_range
from fscil_jax.hardware.sharding import sharded
from fscil_jax.models.encoder import Encoder, Variables
from fscil_jax.models.memory import SoftabsMemory
from fscil_jax.training.descent import Batch, Descent, encoder_task
from fscil_jax.training.task import Source, Task


@dataclasses.dataclass(frozen=True)
class MetaRecipe(Descent):
    """Settings under `config.meta`. The defaults are those of C-FSCIL, whose RHD TLCE uses."""

    episodes: int = 70_000  # One step each.
    ways: int = 60  # With fewer base classes, all of them.
    shots: int = 5
    queries: int = 10  # Per class.
    stiffness: float = 10.0  # Beta in Equation 6.
    batch_size: int = 120  # The most images that pass through the encoder at once.
    learning_rate: float = 0.01
    nesterov: bool = True
    milestones: tuple[float, ...] = (3 / 7, 6 / 7)
    trains_classifier = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "episodes", "shots", "queries", "stiffness", low=1)
        require_range(self, "ways", low=2)

    def check(self, encoder: Encoder, labels: np.ndarray, names: tuple[str, ...]) -> None:
        super().check(encoder, labels, names)
        counts, needed = np.bincount(labels), self.shots + self.queries
        require(
            counts.min() >= needed,
            f"shots plus queries make an episode of {needed} images per class, but class "
            f"{names[counts.argmin()]!r} has {counts.min()} training images",
        )

    def task(
        self,
        encoder: Encoder,
        seed: int,
        images: Source,
        labels: np.ndarray,
        start: Variables | None = None,
    ) -> Task:
        return meta_task(encoder, self, seed, images, labels, start)


def episode_rows(
    seed: int, labels: np.ndarray, ways: int, images: int, steps: np.ndarray
) -> np.ndarray:
    """Returns `images` distinct rows of `ways` classes per step. Row `i` is of way `i % ways`."""
    classes = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]

    def episode(step: int) -> np.ndarray:
        rng = np.random.default_rng((seed, step, 1))
        chosen = rng.permutation(len(classes))[:ways]
        return np.stack([rng.choice(classes[c], images, replace=False) for c in chosen], 1).ravel()

    return np.stack([episode(step) for step in steps]).astype(np.int32)


def attention_loss(attention: Float[Array, "n c"], labels: Int[Array, " n"]) -> Array:
    """Returns the binary cross-entropy between each attention and its one-hot target."""
    is_own = jax.nn.one_hot(labels, attention.shape[1], dtype=bool)
    return -jnp.log(jnp.maximum(jnp.where(is_own, attention, 1 - attention), 1e-12)).mean()


def in_groups(x: Array, most: int) -> Array:
    """Returns the rows in the fewest equal groups of at most `most`."""
    size = next(n for n in range(most, 0, -1) if len(x) % n == 0)
    return sharded(x.reshape(-1, size, *x.shape[1:]), axis=1)


def meta_task(
    encoder: Encoder,
    recipe: MetaRecipe,
    seed: int,
    images: Source,
    labels: np.ndarray,
    start: Variables | None = None,
) -> Task:
    """Returns the task of making the classes' prototypes quasi-orthogonal.

    Supports pass in inference mode and carry no gradient, so the queries' groups are independent:
    their gradients are summed one group at a time, and memory does not grow with the episode.
    """
    ways = min(recipe.ways, encoder.classes)
    memory = SoftabsMemory(recipe.stiffness)
    groups = functools.partial(in_groups, most=recipe.batch_size)
    scan = functools.partial(jax.lax.scan, unroll=encoder.is_slow_in_loops())

    def gradients(variables: Variables, batch: Batch) -> tuple[tuple[Array, PyTree], PyTree]:
        supports, queries = jnp.split(batch.images, [recipe.shots * ways])
        embed = functools.partial(encoder.apply, variables, method="features")
        _, vectors = scan(
            lambda _, group: (None, jnp.asarray(embed(group))), None, groups(supports)
        )
        prototypes = vectors.reshape(recipe.shots, ways, -1).mean(0)  # Equation 3.
        params = variables["params"]
        query_groups, way_groups = groups(queries), groups(jnp.arange(len(queries)) % ways)

        def loss(params: PyTree, statistics: PyTree, group: PyTree) -> tuple[Array, PyTree]:
            images, own_ways, key = group
            moved = {**statistics, "params": params}
            vectors, statistics = encoder.training_pass(moved, images, key)
            attention = jnp.asarray(memory.apply({}, vectors, prototypes))
            right = 100 * jnp.mean(attention.argmax(-1) == own_ways)
            return attention_loss(attention, own_ways) / len(query_groups), (statistics, right)

        def accumulate(carry: PyTree, group: PyTree) -> tuple[PyTree, PyTree]:
            statistics, total = carry
            (value, (statistics, right)), part = jax.value_and_grad(loss, has_aux=True)(
                params, statistics, group
            )
            return (statistics, jax.tree.map(jnp.add, total, part)), (value, right)

        statistics = {name: value for name, value in variables.items() if name != "params"}
        keys = jax.random.split(batch.key, len(query_groups))
        zeros = jax.tree.map(jnp.zeros_like, params)
        (statistics, total), (values, accuracies) = scan(
            accumulate, (statistics, zeros), (query_groups, way_groups, keys)
        )
        return (values.sum(), statistics | {"metrics": {"accuracy": accuracies.mean()}}), total

    return encoder_task(
        *(encoder, recipe, seed, images, labels, start),
        gradients=gradients,
        rows_at=functools.partial(episode_rows, seed, labels, ways, recipe.shots + recipe.queries),
        steps=recipe.episodes,
        chunk=10,
    )
