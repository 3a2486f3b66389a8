"""What every training stage of an encoder is: settings that build a `Task`."""

import abc
import dataclasses
from typing import ClassVar

import numpy as np

from fscil_jax.models.encoder import Encoder, Variables
from fscil_jax.training.task import Source, Task

OWN = "recipe"  # The entry of "params" that a recipe trains for itself. It is dropped afterwards.


@dataclasses.dataclass(frozen=True)
class BaseRecipe(abc.ABC):
    """Subclasses define `task`. Their fields are settings, which become flags and are saved."""

    # If false, the classifier no longer fits the features afterwards, and methods do not get it.
    trains_classifier: ClassVar[bool] = True

    @abc.abstractmethod
    def task(
        self,
        encoder: Encoder,
        seed: int,
        images: Source,
        labels: np.ndarray,
        start: Variables | None = None,
    ) -> Task:
        """Returns the task of training `encoder` on uint8 images, from `start` or from scratch."""

    def check(self, encoder: Encoder, labels: np.ndarray, names: tuple[str, ...]) -> None:  # noqa: B027
        """Raises `UserError` if the recipe cannot run. A run calls it before anything trains."""
