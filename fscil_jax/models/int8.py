"""Matrix products in 8-bit integers, which a CPU with VNNI does twice as fast as bfloat16 ones.

Each row of the input and each column of the kernel is rounded to its own 255 levels. So an image's
result does not depend on the other images, and no calibration data is needed.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from fscil_jax.algebra import apart


def product(x: Float[Array, "*rows d"], kernel: Float[Array, "d e"]) -> Float[Array, "*rows e"]:
    """Returns about `x @ kernel`, in float32."""
    column_steps = jnp.maximum(jnp.abs(kernel).max(0, keepdims=True), 1e-12) / 127
    kernel = jnp.round(kernel / column_steps)

    rows = apart(x.astype(jnp.float32).reshape(-1, len(kernel)))
    low = rows.min(1, keepdims=True, initial=0)
    steps = rows.max(1, keepdims=True, initial=1e-12) / 253 - low / 253
    shift = jnp.round(low / steps) + 127  # A whole number of steps, so that zero stays exact.
    rows = jnp.round(rows * (1 / steps)) - shift

    sums = jnp.dot(rows.astype(jnp.int8), kernel.astype(jnp.int8), preferred_element_type=jnp.int32)
    sums = sums.astype(jnp.float32) + shift * kernel.sum(0, keepdims=True)
    return (sums * steps * column_steps).reshape(*x.shape[:-1], -1)
