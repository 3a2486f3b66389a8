"""Residual networks (He et al., 2016)."""

import functools

import flax.linen as nn
from jaxtyping import Array, Float

from fscil_jax.hardware.arithmetic import Arithmetic
from fscil_jax.models.convolution import Maps
from fscil_jax.models.layers import ConvNorm, Staged, max_pool


class Block(nn.Module):
    """Two convolutions, or a bottleneck of three, beside a shortcut."""

    filters: int
    stride: int
    inner: int  # The width inside a bottleneck; 0 for a block of two convolutions.
    arithmetic: Arithmetic

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        layer = functools.partial(ConvNorm, arithmetic=self.arithmetic)
        if self.inner:
            y = nn.relu(layer(self.inner, size=1, name="first")(x, train))
            y = nn.relu(layer(self.inner, stride=self.stride, name="second")(y, train))
            y = layer(self.filters, size=1, name="third")(y, train)
        else:
            y = nn.relu(layer(self.filters, stride=self.stride, name="first")(x, train))
            y = layer(self.filters, name="second")(y, train)
        if self.stride > 1 or x.shape != y.shape:
            x = layer(self.filters, size=1, stride=self.stride, name="shortcut")(x, train)
        return nn.relu(x + y)


class ResNet(Staged):
    """Maps normalised images to the average-pooled output of each stage, by name."""

    blocks: tuple[int, ...] = (2, 2, 2, 2)  # In each stage.
    large_images: bool = False  # A 7 x 7 stem and max-pooling, which quarter the side.
    bottleneck: bool = False
    narrowing: int = 4  # How many times narrower a bottleneck is than its stage.
    stem_width: int = 0  # 0 is the width inside the first block.

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> dict[str, Float[Array, "n d"]]:
        size, stride = (7, 2) if self.large_images else (3, 1)
        filters = self.stem_width or self.widths[0] // (self.narrowing if self.bottleneck else 1)
        stem = ConvNorm(filters, size, stride, arithmetic=self.arithmetic, name="stem")
        x = nn.relu(stem(x, train))
        if self.large_images:
            x = max_pool(x)
        pooled = {}
        for stage, (name, width) in enumerate(self.layers.items()):
            inner = width // self.narrowing if self.bottleneck else 0
            for i in range(self.blocks[stage]):
                stride = 2 if stage > 0 and i == 0 else 1
                block = Block(width, stride, inner, self.arithmetic, name=f"{name}_{i}")
                x = block(x, train)
            pooled[name] = x.astype("float32").mean((1, 2))
        return pooled
