"""ALICE (Peng et al., 2022): a cosine margin, mixed classes, and a projector that is discarded."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from fscil_jax.algebra import cosine
from fscil_jax.errors import require_range
from fscil_jax.hardware.sharding import sharded
from fscil_jax.models.encoder import Encoder, Variables
from fscil_jax.training.augment import Images
from fscil_jax.training.descent import Batch, in_two_crops
from fscil_jax.training.recipe import OWN
from fscil_jax.training.supervised import Outputs, Recipe, accuracy, require_whole_images


@dataclasses.dataclass(frozen=True)
class Alice(Recipe):
    """The CosFace loss on two crops of each image, and on blends that count as further classes."""

    cutmix: float = 0.0
    scale: float = 30.0  # Of the cosines.
    margin: float = 0.4  # By which an image's own cosine must lead.
    blends: float = 1.0  # Blended images per crop.
    projector: int = 2048  # The width of its two layers.
    trains_classifier = False  # Its own classifier lies behind the projector.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole_images(self, "alice")
        require_range(self, "scale", low=0.001)
        require_range(self, "margin", "blends", low=0, high=2)
        require_range(self, "projector", low=2)

    def own_parameters(self, key: PRNGKeyArray, width: int, classes: int) -> dict[str, PyTree]:
        pairs = classes * (classes - 1) // 2 if self.blends else 0
        inputs = {"hidden": width, "out": self.projector, "classifier": self.projector}
        outputs = self.projector, self.projector, classes + pairs
        initial = jax.nn.initializers.variance_scaling(1 / 3, "fan_out", "uniform")
        layers = zip(inputs.items(), outputs, jax.random.split(key, 3), strict=True)
        return {name: initial(key, (rows, columns)) for (name, columns), rows, key in layers}

    def objective(
        self, encoder: Encoder, variables: Variables, batch: Batch
    ) -> tuple[Float[Array, ""], PyTree]:
        batch, own = in_two_crops(self, batch), variables["params"][OWN]
        blend_key, dropout_key, loss_key = jax.random.split(jax.random.fold_in(batch.key, 5), 3)
        count = round(self.blends * len(batch.images))
        blends, pairs = blended(blend_key, batch.images, batch.labels, count, encoder.classes)
        images = sharded(jnp.concatenate([batch.images, blends]))
        features, statistics = encoder.training_pass(variables, images, dropout_key)

        hidden = jax.nn.relu(jax.nn.standardize(features @ own["hidden"].T, axis=0))
        projected, weights = jax.nn.standardize(hidden @ own["out"].T, axis=0), own["classifier"]
        targets = jax.nn.one_hot(jnp.concatenate([batch.labels, pairs]), len(weights))
        cosines = cosine(projected, weights)
        outputs = Outputs(projected, weights, cosines, targets, loss_key, batch.progress)
        metrics = {"accuracy": accuracy(cosines, targets)}
        return self.loss(outputs), statistics | {"metrics": metrics}

    def loss(self, outputs: Outputs) -> Float[Array, ""]:
        logits = self.scale * (outputs.logits - self.margin * outputs.targets)
        return optax.softmax_cross_entropy(logits, outputs.targets).mean()


def blended(
    key: PRNGKeyArray, images: Images, labels: Int[Array, " n"], count: int, classes: int
) -> tuple[Float[Array, "count height width 3"], Int[Array, " count"]]:
    """Returns blends of random pairs of images, in shares from 0.4 to 0.6, and their labels."""
    pair_key, share_key = jax.random.split(key)
    first, second = jax.random.randint(pair_key, (2, count), 0, len(images))
    share = jax.random.uniform(share_key, (count, 1, 1, 1), minval=0.4, maxval=0.6)
    blends = share * images[first] + (1 - share) * images[second]
    return blends, pair_labels(labels[first], labels[second], classes)


def pair_labels(a: Int[Array, " n"], b: Int[Array, " n"], classes: int) -> Int[Array, " n"]:
    """Returns a label from `classes` up for each pair of different classes, in either order."""
    low, high = jnp.minimum(a, b), jnp.maximum(a, b)
    return jnp.where(a == b, a, classes + high * (high - 1) // 2 + low)
