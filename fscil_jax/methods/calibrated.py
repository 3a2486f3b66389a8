"""Class means in a whitened space, corrected for how few images they average."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from fscil_jax.algebra import cosine, unit
from fscil_jax.errors import require_range
from fscil_jax.methods import table
from fscil_jax.methods.method import Base, Method, Session
from fscil_jax.methods.table import State, Statistics
from fscil_jax.methods.whitening import turned_whitening
from fscil_jax.training.task import Train, train_at_once

_SHARPNESS = 16.0  # Of the analogy's softmax.


def coherence(statistics: Statistics) -> Float[Array, " c"]:
    """Returns the mean cosine between two different images of each class, from sums of unit rows.

    It estimates the squared length of the class's true mean, which the sample mean overstates.
    """
    count, squared = statistics["count"], jnp.square(statistics["total"]).sum(-1)
    alone = statistics.get("squares", count)  # A burst's mean is shorter than one.
    return jnp.maximum(squared - alone, 0) / jnp.maximum(count * (count - 1), 1)


@dataclasses.dataclass(frozen=True)
class Calibrated(Method):
    """Scores an image by an estimate of its cosine with each class's true mean.

    Base and new classes share one formula, and differ only in their counts.
    """

    view: str = "stack"
    whitening: float = 0.8  # Its strength, given many base images.
    favour_new: float = 1.0  # 0 is a plain cosine, 1 is unbiased; more trades base for novel.
    prior: float = 1.5  # The weight, in shots, of the base classes' `coherence` in a class's own.
    analogy: float = 0.3  # The share of a mean's noise that similar base classes replace.
    attends_to_shared = True

    def __post_init__(self) -> None:
        require_range(self, "whitening", "analogy", low=0, high=0.99)
        require_range(self, "favour_new", low=0, high=4)
        require_range(self, "prior", low=0.1)

    def fit(self, key: PRNGKeyArray, base: Base, train: Train = train_at_once) -> State:
        """A label of -1 is padding, and so is a class without images."""
        plain = base.statistics(unit(base.features))
        means, classes = table.prototypes(plain), (plain["count"] > 0).sum()
        # Few images or classes say little about the others, so both estimates are shrunk.
        freedom, width = (base.labels >= 0).sum() - classes, base.features.shape[1]
        shared = {
            "centre": means.sum(0, keepdims=True) / (classes + 1),
            "whitening": turned_whitening(base, self.whitening * freedom / (freedom + width / 2)),
        }
        statistics = base.statistics(self.query(State(shared, {}, means), base.features))
        pairs = jnp.maximum(statistics["count"] - 1, 0)
        shared["coherence"] = (pairs @ coherence(statistics) + 0.5) / (pairs.sum() + 1)
        if self.analogy:
            shared["base"] = unit(statistics["total"])
        everyone = jnp.ones(base.classes, bool)
        weights = self.generate(State(shared, {}, means), Session(statistics, everyone, ~everyone))
        return State(shared, statistics, weights)

    def query(self, state: State, features: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return unit((unit(features) - state.shared["centre"]) @ state.shared["whitening"])

    def summarise(self, state: State, features: Array, labels: Array, classes: int) -> Statistics:
        return table.summarise(self.query(state, features), labels, classes)

    def attention(self, state: State, session: Session) -> Float[Array, "new base"] | None:
        return _attention(session.prototypes, state.shared["base"]) if self.analogy else None

    def generate(self, state: State, session: Session) -> Float[Array, "new d"]:
        means, count = session.prototypes, jnp.maximum(session.statistics["count"], 1)[:, None]
        own = (count - 1) * coherence(session.statistics)[:, None]
        signal = (self.prior * state.shared["coherence"] + own) / (self.prior + count - 1)
        squared = jnp.square(means).sum(-1, keepdims=True)
        weights = unit(means) * (squared / signal) ** (self.favour_new / 2)
        if not self.analogy:
            return weights

        noise = jnp.maximum(1 - signal, 0) / count
        share = self.analogy * noise / (signal + noise)
        lent = share * _mixes(means, state.shared["base"])
        # Divide by the mix's length. Without its noise `weights` has length one, so that is used.
        cross = jnp.sum(lent * (2 * (1 - share) * weights + lent), axis=-1, keepdims=True)
        return ((1 - share) * weights + lent) / jnp.sqrt((1 - share) ** 2 + jnp.maximum(cross, 0))


def _attention(means: Float[Array, "new d"], base: Float[Array, "c d"]) -> Float[Array, "new c"]:
    return jax.nn.softmax(_SHARPNESS * cosine(means, base), where=base.any(-1)[None])


@jax.jit
def _mixes(means: Float[Array, "new d"], base: Float[Array, "c d"]) -> Float[Array, "new d"]:
    """Returns each mean's mix of the base classes, without a matrix of all pairs of classes."""

    def mix(mean: Float[Array, " d"]) -> Float[Array, " d"]:
        return _attention(mean[None], base)[0] @ base

    return jax.lax.map(mix, means, batch_size=512)
