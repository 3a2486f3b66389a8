"""Shallow networks for small images, which learn more per CPU second than a ResNet."""

import functools
from typing import ClassVar

import flax.linen as nn
from jaxtyping import Array, Float

from fscil_jax.models.convolution import Maps
from fscil_jax.models.layers import ConvNorm, Staged


class SmallNet(Staged):
    """Each stage is a max-pooled convolution, then two more beside a shortcut.

    The last width is a 1 x 1 convolution: wide features keep more of what new classes need.
    """

    stem_width: ClassVar[int] = 0  # Of a convolution before the first stage; 0 is none.
    pooled_stages: ClassVar[int | None] = None  # How many of the first stages pool; None is all.

    @nn.nowrap
    def activate(self, x: Maps) -> Maps:
        return nn.relu(x)

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> dict[str, Float[Array, "n d"]]:
        layer = functools.partial(ConvNorm, arithmetic=self.arithmetic)
        if self.stem_width:
            x = self.activate(layer(self.stem_width, name="stem")(x, train))
        means, pooled = {}, list(self.layers)[: self.pooled_stages]
        for name, width in self.layers.items():
            if name == "last":
                x = nn.relu(layer(width, size=1, name=name)(x, train))
            else:
                x = self.activate(layer(width, pool=name in pooled, name=f"{name}_entry")(x, train))
                y = self.activate(layer(width, name=f"{name}_first")(x, train))
                x = x + self.activate(layer(width, name=f"{name}_second")(y, train))
            means[name] = x.astype("float32").mean((1, 2))
        return means


class FineNet(SmallNet):
    """Keeps finer detail, at more cost: it has a stem, pools only twice, and uses SiLU."""

    stem_width = 64
    pooled_stages = 2

    @nn.nowrap
    def activate(self, x: Maps) -> Maps:
        return nn.silu(x)
