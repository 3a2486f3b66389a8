"""Residual networks (He et al., 2016): one module, and a table of its layouts."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fscil_jax.models.convolution import Maps
from fscil_jax.models.layers import Arithmetic, ConvNorm


class Layout(NamedTuple):
    """The stem's width, then each stage's width, stride and number of blocks."""

    stem: int
    widths: tuple[int, ...]
    strides: tuple[int, ...]
    blocks: tuple[int, ...]
    large_images: bool = False  # A 7 x 7 stem and max-pooling, which quarter the side.

    @property
    def layers(self) -> tuple[str, ...]:
        """The names of the stages' pooled outputs."""
        return (*(f"stage{i}" for i in range(1, len(self.widths))), "last")


_RESNET18 = Layout(64, (64, 128, 256, 512), (1, 2, 2, 2), (2, 2, 2, 2))
LAYOUTS = {
    "resnet18": _RESNET18,
    "resnet18_224": _RESNET18._replace(large_images=True),
    "resnet20": Layout(16, (16, 32, 64), (1, 2, 2), (3, 3, 3)),
    "small": Layout(32, (96, 192, 384), (2, 2, 2), (1, 1, 1)),
    "tiny": Layout(16, (32, 64), (2, 2), (1, 1)),
}


class Block(nn.Module):
    """Two convolutions beside a shortcut."""

    filters: int
    stride: int
    arithmetic: Arithmetic

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        layer = functools.partial(ConvNorm, self.filters, arithmetic=self.arithmetic)
        y = nn.relu(layer(stride=self.stride, name="first")(x, train))
        y = layer(name="second")(y, train)
        if x.shape != y.shape:
            x = layer(size=1, stride=self.stride, name="shortcut")(x, train)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """Maps normalised images to the average-pooled output of each stage, by name."""

    layout: Layout
    arithmetic: Arithmetic = Arithmetic()

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> dict[str, Float[Array, "n d"]]:
        layout = self.layout
        size, stride = (7, 2) if layout.large_images else (3, 1)
        x = nn.relu(ConvNorm(layout.stem, size, stride, self.arithmetic, name="stem")(x, train))
        if layout.large_images:
            x = nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))
        pooled = {}
        for stage, name in enumerate(layout.layers):
            for i in range(layout.blocks[stage]):
                stride = layout.strides[stage] if i == 0 else 1
                block = Block(layout.widths[stage], stride, self.arithmetic, name=f"{name}_{i}")
                x = block(x, train)
            pooled[name] = x.astype(jnp.float32).mean((1, 2))
        return pooled
