"""The explicit memory that RHD is trained through (TLCE's Equations 4 to 6)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fscil_jax.algebra import unit


def activated(vectors: Float[Array, "n d"]) -> Float[Array, "n d"]:
    """Returns the rows whose inner products are Equation 4's similarities."""
    return unit(jnp.tanh(vectors))


def softabs(cosines: Float[Array, "..."], stiffness: float) -> Float[Array, "..."]:
    """Returns Equation 6, which is least at a cosine of zero, and not at minus one."""
    return nn.sigmoid(stiffness * (cosines - 0.5)) + nn.sigmoid(stiffness * (-cosines - 0.5))


class SoftabsMemory(nn.Module):
    """Maps queries to their attention over stored prototypes. It has no parameters."""

    stiffness: float = 10.0

    def __call__(
        self, queries: Float[Array, "n d"], prototypes: Float[Array, "c d"]
    ) -> Float[Array, "n c"]:
        """Returns Equation 5."""
        sharpened = softabs(activated(queries) @ activated(prototypes).T, self.stiffness)
        return sharpened / sharpened.sum(-1, keepdims=True)
