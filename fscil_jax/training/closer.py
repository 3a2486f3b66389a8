"""CLOSER (Oh, Baik and Lee, 2024): spread each class out, and draw the classes together."""

import dataclasses

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from fscil_jax.algebra import cosine
from fscil_jax.errors import require_range
from fscil_jax.models.encoder import Encoder, Variables
from fscil_jax.training.descent import Batch, in_two_crops
from fscil_jax.training.supervised import Outputs, Recipe, require_whole_images


@dataclasses.dataclass(frozen=True)
class Closer(Recipe):
    """Cross-entropy at a low temperature and two more terms, on two crops of each image."""

    cutmix: float = 0.0
    scale: float = 32.0  # Of the cosines in the cross-entropy: one over its temperature.
    contrast: float = 0.1  # The weight of the contrastive term.
    temperature: float = 0.07  # Of the contrastive term.
    closeness: float = 1.0  # The weight of the mean cosine between images of different classes.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole_images(self, "closer")
        require_range(self, "scale", "temperature", low=0.001)
        require_range(self, "contrast", "closeness", low=0)

    def objective(
        self, encoder: Encoder, variables: Variables, batch: Batch
    ) -> tuple[Float[Array, ""], PyTree]:
        return super().objective(encoder, variables, in_two_crops(self, batch))

    def loss(self, outputs: Outputs) -> Float[Array, ""]:
        logits = self.scale * cosine(outputs.features, outputs.weights)
        naming = optax.softmax_cross_entropy(logits, outputs.targets).mean()
        cosines = cosine(outputs.features, outputs.features)
        differ = 1 - outputs.targets @ outputs.targets.T
        between_classes = jnp.sum(cosines * differ) / jnp.maximum(differ.sum(), 1)
        contrast = contrastive_loss(cosines / self.temperature)
        return naming + self.contrast * contrast - self.closeness * between_classes


def contrastive_loss(logits: Float[Array, "n n"]) -> Float[Array, ""]:
    """Returns the cross-entropy of picking, from all other crops, the one of the same image.

    This is InfoNCE. The two crops of an image are half a batch apart.
    """
    count = len(logits)
    others = jnp.where(jnp.eye(count, dtype=bool), -jnp.inf, logits)
    twins = (jnp.arange(count) + count // 2) % count
    return optax.softmax_cross_entropy_with_integer_labels(others, twins).mean()
