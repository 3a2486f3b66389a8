"""An encoder: uint8 images in, named views of their features out."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from fscil_jax.algebra import cosine, per_channel
from fscil_jax.errors import require, require_choice, require_range
from fscil_jax.models.layers import Arithmetic, name_stages
from fscil_jax.models.resnet import ResNet
from fscil_jax.models.small import SmallNet

Pixels = Shaped[Array, "n height width 3"]  # From 0 to 255.
Variables = dict[str, Any]
FLIP = "_flip"
NETWORKS: dict[str, ResNet | SmallNet] = {
    "resnet18": ResNet((64, 128, 256, 512), blocks=2),
    "resnet18_224": ResNet((64, 128, 256, 512), blocks=2, large_images=True),
    "resnet20": ResNet((16, 32, 64), blocks=3),
    "small": SmallNet((64, 128, 256, 768)),
    "tiny": SmallNet((32, 64, 128)),
}


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Resize the short side to `resize`, crop the centre to `size`, normalise each channel."""

    size: int
    resize: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class EncoderSettings:
    """Settings under `config.encoders.<name>`."""

    network: str = "resnet18"
    head: str = "linear"  # The base classifier: "linear" (without bias) or "cosine".
    scale: float = 16.0  # What the cosine head multiplies its cosines by.
    stages: tuple[str, ...] = ("supervised",)  # Training stages, in order.
    views: tuple[str, ...] = ("last",)  # Layers to keep; "<layer>_flip" averages both mirrorings.

    def __post_init__(self) -> None:
        require_choice("network", self.network, NETWORKS)
        require_choice("head", self.head, ("linear", "cosine"))
        require_range(self, "scale", low=0.01)
        require(self.views, "views must not be empty")
        layers = name_stages(NETWORKS[self.network].widths)
        for view in self.views:
            require_choice("views", view, [*layers, *(layer + FLIP for layer in layers)])


class Encoder(nn.Module):
    """A network and its classifier over the base classes."""

    settings: EncoderSettings
    preprocessing: Preprocessing
    classes: int
    arithmetic: Arithmetic = Arithmetic()

    def setup(self) -> None:
        self.network = NETWORKS[self.settings.network].clone(arithmetic=self.arithmetic)
        shape = self.classes, self.network.widths[-1]
        initialiser = nn.initializers.variance_scaling(1 / 3, "fan_out", "uniform")
        self.classifier = self.param("classifier", initialiser, shape)

    def __call__(self, images: Pixels, train: bool = False) -> Float[Array, "n c"]:
        """Returns the base classes' logits, h_W(f(x)) in BiAG's Equation 1."""
        features = self._layers(images, train)["last"]
        if self.settings.head == "cosine":
            return self.settings.scale * cosine(features, self.classifier)
        return features @ self.classifier.T

    def embed(self, images: Pixels) -> dict[str, Float[Array, "n d"]]:
        """Returns each view that the settings name."""
        views = self._layers(images)
        if any(view.endswith(FLIP) for view in self.settings.views):
            mirrored = self._layers(images[:, :, ::-1])
            views |= {name + FLIP: (views[name] + mirrored[name]) / 2 for name in mirrored}
        return {name: views[name] for name in self.settings.views}

    def _layers(self, images: Pixels, train: bool = False) -> dict[str, Float[Array, "n d"]]:
        x = images.astype(jnp.float32) / 255
        mean = per_channel(jnp.array(self.preprocessing.mean), x)
        std = per_channel(jnp.array(self.preprocessing.std), x)
        return self.network((x - mean) / std, train)


class Frozen(NamedTuple):
    """An encoder after its last training stage."""

    module: Encoder
    variables: Variables
