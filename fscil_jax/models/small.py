"""A ten-layer network for small images, which learns more per CPU second than a ResNet."""

import functools

import flax.linen as nn
from jaxtyping import Array, Float

from fscil_jax.models.convolution import Maps
from fscil_jax.models.layers import ConvNorm, Staged


class SmallNet(Staged):
    """Each stage is a max-pooled convolution, then two more beside a shortcut.

    The last width is a 1 x 1 convolution: wide features keep more of what new classes need.
    """

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> dict[str, Float[Array, "n d"]]:
        pooled = {}
        for name, width in self.layers.items():
            layer = functools.partial(ConvNorm, width, arithmetic=self.arithmetic)
            if name == "last":
                x = nn.relu(layer(size=1, name=name)(x, train))
            else:
                x = nn.relu(layer(pool=True, name=f"{name}_entry")(x, train))
                y = nn.relu(layer(name=f"{name}_first")(x, train))
                x = x + nn.relu(layer(name=f"{name}_second")(y, train))
            pooled[name] = x.astype("float32").mean((1, 2))
        return pooled
