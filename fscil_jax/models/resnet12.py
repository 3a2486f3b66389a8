"""The ResNet-12 of few-shot learning (Oreshkin et al., 2018)."""

import functools

import flax.linen as nn
from jaxtyping import Array, Float

from fscil_jax.models.convolution import Maps
from fscil_jax.models.layers import ConvNorm, Staged, halve


class ResNet12(Staged):
    """Each stage is three convolutions beside a 1 x 1 shortcut, then 2 x 2 max-pooling."""

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> dict[str, Float[Array, "n d"]]:
        pooled = {}
        for name, width in self.layers.items():
            layer = functools.partial(ConvNorm, width, arithmetic=self.arithmetic)
            y = nn.leaky_relu(layer(name=f"{name}_first")(x, train), 0.1)
            y = nn.leaky_relu(layer(name=f"{name}_second")(y, train), 0.1)
            y = layer(name=f"{name}_third")(y, train)
            y += layer(size=1, name=f"{name}_shortcut")(x, train)
            # Pooling and the activation commute, and this order is cheaper.
            x = nn.leaky_relu(halve(y, self.arithmetic.convolution), 0.1)
            pooled[name] = x.astype("float32").mean((1, 2))
        return pooled
