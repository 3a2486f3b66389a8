"""A modified BiAG: the paper's modules correct a new class's mean instead of replacing it."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from fscil_jax.algebra import unit
from fscil_jax.errors import require_range
from fscil_jax.methods.generative import Generative
from fscil_jax.methods.method import Base
from fscil_jax.methods.table import State
from fscil_jax.methods.whitening import whitening
from fscil_jax.models.generator import Classes, CorrectingGenerator
from fscil_jax.training.episodes import analogical_loss, by_class, pseudo_split, sample
from fscil_jax.training.task import Task, Train, train_at_once


@dataclasses.dataclass(frozen=True)
class BiAG(Generative):
    """Keeps the base classes' means as their weights, and learns to correct a few shots' mean.

    Weights and the generator live in the space that `state.shared["whitening"]` maps to.
    """

    whitening: float = 0.5  # Its strength; 0 leaves the features as they are.
    queries: int = 8  # Images per class that an episode classifies.
    sharpness: float = 6.0  # Of an episode's softmax. Lower values favour new classes.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "queries", "sharpness", low=1)
        require_range(self, "whitening", low=0, high=0.99)

    @property
    def generator(self) -> CorrectingGenerator:
        return CorrectingGenerator(self)

    def fit(self, key: PRNGKeyArray, base: Base, train: Train = train_at_once) -> State:
        matrix = whitening(base, self.whitening)
        whitened = base._replace(features=base.features @ matrix)
        shared = {"whitening": matrix, "generator": train(self.task(key, whitened))["params"]}
        return State(shared, base.statistics(), whitened.means())

    def project(self, state: State, prototypes: Float[Array, "c d"]) -> Float[Array, "c d"]:
        return prototypes @ state.shared["whitening"]

    def query(self, state: State, features: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return self.project(state, unit(features))

    def task(self, key: PRNGKeyArray, base: Base) -> Task:
        """Returns the generator's training on whitened features."""
        loss = functools.partial(self.episode_loss, base.ways, base.shots)
        images = by_class(base.features, base.labels, base.classes)
        means = base.means()
        # How far an image's own class leads the average class. Cosines are measured against it,
        # because it differs severalfold between encoders.
        directions = unit(base.features)
        lead = jnp.sum(directions * (means - means.mean(0, keepdims=True))[base.labels], -1).mean()
        scale = self.sharpness / jnp.maximum(lead, 1e-3)
        return self._task(key, base, loss, (means, images, scale))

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
        means, images, scale = data
        labels = jnp.arange(len(means))
        split_key, shots_key = jax.random.split(key)
        new, is_old = pseudo_split(split_key, len(means), ways)
        prototypes = sample(shots_key, images, new, shots).mean(1)
        classes = Classes(prototypes, jnp.ones(len(new), bool), means, means, is_old)
        generated = self._apply(params, classes)

        # The pseudo-new classes lose their own columns and get new ones at the end.
        queries = unit(sample(step_key, images, labels, self.queries).reshape(-1, means.shape[1]))
        old_scores = jnp.where(is_old[None], queries @ means.T, -1e9)
        logits = scale * jnp.concatenate([old_scores, queries @ generated.T], axis=1)
        columns = labels.at[new].set(len(means) + jnp.arange(len(new))).repeat(self.queries)
        cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, columns).mean()
        return analogical_loss(generated, means[new]) + cross_entropy
