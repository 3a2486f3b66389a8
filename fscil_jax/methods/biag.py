"""A modified BiAG: the paper's modules correct a new class's mean instead of replacing it."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from fscil_jax.algebra import unit
from fscil_jax.errors import require_range
from fscil_jax.methods.generative import Generative
from fscil_jax.methods.method import Base
from fscil_jax.methods.table import State
from fscil_jax.models.generator import Classes, CorrectingGenerator
from fscil_jax.training.episodes import analogical_loss, by_class, pseudo_split, sample
from fscil_jax.training.task import Task, Train, train_at_once


@dataclasses.dataclass(frozen=True)
class BiAG(Generative):
    """Keeps the base classes' means as their weights, and learns to correct a few shots' mean."""

    queries: int = 8  # Images per class that an episode classifies.
    scale: float = 16.0  # What an episode multiplies scores by before the softmax.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "queries", "scale", low=1)

    @property
    def generator(self) -> CorrectingGenerator:
        return CorrectingGenerator(self)

    def fit(self, key: PRNGKeyArray, base: Base, train: Train = train_at_once) -> State:
        params = train(self.task(key, base))["params"]
        return State({"generator": params}, base.statistics(), base.means())

    def task(self, key: PRNGKeyArray, base: Base) -> Task:
        """Returns the generator's training."""
        loss = functools.partial(self.episode_loss, base.ways, base.shots)
        images = by_class(jnp.asarray(base.features), base.labels, base.classes)
        return self._task(key, base.features.shape[1], loss, (base.means(), images))

    def episode_loss(
        self,
        ways: int,
        shots: int,
        params: PyTree,
        data: PyTree,
        step_key: PRNGKeyArray,
        key: PRNGKeyArray,
    ) -> Array:
        """Returns Equation 4 plus the cross-entropy of classifying images of all classes."""
        means, images = data
        labels = jnp.arange(len(means))
        split_key, shots_key = jax.random.split(key)
        new, is_old = pseudo_split(split_key, len(means), ways)
        prototypes = sample(shots_key, images, new, shots).mean(1)
        classes = Classes(prototypes, jnp.ones(len(new), bool), means, means, is_old)
        generated = self._apply(params, classes)

        # The pseudo-new classes lose their own columns and get new ones at the end.
        queries = unit(sample(step_key, images, labels, self.queries).reshape(-1, means.shape[1]))
        old_scores = jnp.where(is_old[None], queries @ means.T, -1e9)
        logits = self.scale * jnp.concatenate([old_scores, queries @ generated.T], axis=1)
        columns = labels.at[new].set(len(means) + jnp.arange(len(new))).repeat(self.queries)
        cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, columns).mean()
        return analogical_loss(generated, means[new]) + cross_entropy
