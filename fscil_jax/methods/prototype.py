"""Class means for every class: the baseline that any method has to beat."""

import dataclasses

from jaxtyping import Array, Float, PRNGKeyArray

from fscil_jax.algebra import unit
from fscil_jax.methods.method import Base, Method, Session
from fscil_jax.methods.table import State
from fscil_jax.training.task import Train, train_at_once


@dataclasses.dataclass(frozen=True)
class Prototype(Method):
    """Predicts the class whose mean has the highest cosine with the image."""

    def fit(self, key: PRNGKeyArray, base: Base, train: Train = train_at_once) -> State:
        return State({}, base.statistics(), base.means())

    def generate(self, state: State, session: Session) -> Float[Array, "new d"]:
        return unit(session.prototypes)
