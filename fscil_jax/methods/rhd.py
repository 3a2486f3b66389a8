"""TLCE's robust hyperdimensional network, alone."""

import dataclasses

from jaxtyping import Array, Float, PRNGKeyArray

from fscil_jax.methods import table
from fscil_jax.methods.method import Base, Method
from fscil_jax.methods.table import State
from fscil_jax.models.memory import activated
from fscil_jax.training.task import Train, train_at_once


@dataclasses.dataclass(frozen=True)
class Rhd(Method):
    """Compares an image with each class mean after a tanh (Equations 3 and 4)."""

    def fit(self, key: PRNGKeyArray, base: Base, train: Train = train_at_once) -> State:
        statistics = base.statistics()
        return State({}, statistics, activated(table.prototypes(statistics)))

    def query(self, state: State, features: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return activated(features)
