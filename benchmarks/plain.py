"""A network as a user would write it, with Flax's own layers. Importing this registers it."""

import flax.linen as nn
import jax

from fscil_jax.models.layers import Arithmetic
from fscil_jax.models.networks import NETWORKS, Network
from fscil_jax.models.preprocessing import Preprocessing


class Plain(nn.Module):
    """Three convolutions of stride 2, each with batch normalisation."""

    arithmetic: Arithmetic = Arithmetic()

    @property
    def layers(self) -> dict[str, int]:
        return {"last": 128}

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> dict[str, jax.Array]:
        for width in (32, 64, 128):
            x = nn.Conv(width, (3, 3), strides=2, padding=1, use_bias=False)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        return {"last": x.mean((1, 2))}


NETWORKS["plain"] = Network(Plain(), Preprocessing(32, 32))
