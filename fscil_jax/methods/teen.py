"""TEEN (Wang et al., 2023): a fixed analogy, with nothing to train."""

import dataclasses

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from fscil_jax.algebra import cosine, unit
from fscil_jax.errors import require_range
from fscil_jax.methods.method import Base, Method, Session
from fscil_jax.methods.table import State
from fscil_jax.training.task import Train, train_at_once


@dataclasses.dataclass(frozen=True)
class Teen(Method):
    """Moves each new class's mean toward the base classes' means that it resembles."""

    shift: float = 0.2  # The base classes' share of a new weight.
    scale: float = 16.0  # What cosines are multiplied by before the softmax.
    attends_to_shared = True

    def __post_init__(self) -> None:
        require_range(self, "shift", low=0, high=1)
        require_range(self, "scale", low=0)

    def fit(self, key: PRNGKeyArray, base: Base, train: Train = train_at_once) -> State:
        means = base.means()
        return State({"base": means}, base.statistics(), means)

    def generate(self, state: State, session: Session) -> Float[Array, "new d"]:
        similar = self.attention(state, session) @ state.shared["base"]
        return unit((1 - self.shift) * unit(session.prototypes) + self.shift * unit(similar))

    def attention(self, state: State, session: Session) -> Float[Array, "new base"]:
        return jax.nn.softmax(self.scale * cosine(session.prototypes, state.shared["base"]))
