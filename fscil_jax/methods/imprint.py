"""Trained weights for base classes, class means for new ones: the first row of BiAG's Table X."""

import dataclasses

from jaxtyping import PRNGKeyArray

from fscil_jax.methods.method import Base
from fscil_jax.methods.prototype import Prototype
from fscil_jax.methods.table import State
from fscil_jax.training.task import Train, train_at_once


@dataclasses.dataclass(frozen=True)
class Imprint(Prototype):
    """Appends each new class's mean to the base classifier."""

    def fit(self, key: PRNGKeyArray, base: Base, train: Train = train_at_once) -> State:
        return State({}, base.statistics(), base.trained_weights())
