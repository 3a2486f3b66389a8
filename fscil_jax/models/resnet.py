"""Residual networks (He et al., 2016)."""

import functools

import flax.linen as nn
from jaxtyping import Array, Float

from fscil_jax.models.convolution import Maps
from fscil_jax.models.layers import Arithmetic, ConvNorm, max_pool, name_stages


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

    widths: tuple[int, ...]
    blocks: int  # Per stage.
    large_images: bool = False  # A 7 x 7 stem and max-pooling, which quarter the side.
    arithmetic: Arithmetic = Arithmetic()

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> dict[str, Float[Array, "n d"]]:
        size, stride = (7, 2) if self.large_images else (3, 1)
        stem = ConvNorm(self.widths[0], size, stride, arithmetic=self.arithmetic, name="stem")
        x = nn.relu(stem(x, train))
        if self.large_images:
            x = max_pool(x)
        pooled = {}
        for stage, (name, width) in enumerate(name_stages(self.widths).items()):
            for i in range(self.blocks):
                stride = 2 if stage > 0 and i == 0 else 1
                x = Block(width, stride, self.arithmetic, name=f"{name}_{i}")(x, train)
            pooled[name] = x.astype("float32").mean((1, 2))
        return pooled
