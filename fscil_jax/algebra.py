"""Vector algebra that every layer shares.

Shapes use one vocabulary: `n` images, `d` feature dimensions, `c` rows of the class table and
`new` classes of one session.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def unit(x: Float[Array, "*rows d"]) -> Float[Array, "*rows d"]:
    """Returns the rows at length one. A zero row stays zero, with a finite gradient."""
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis=-1, keepdims=True), 1e-12))


def cosine(a: Float[Array, "n d"], b: Float[Array, "c d"]) -> Float[Array, "n c"]:
    """Returns the cosine between every row of `a` and every row of `b`."""
    return unit(a) @ unit(b).T


def per_channel(vector: Float[Array, " d"], like: Array) -> Array:
    """Returns `vector` with the rank of `like`, so that no broadcast is implicit."""
    return jax.lax.broadcast_to_rank(vector, like.ndim)


def apart(x: Array) -> Array:
    """Returns `x`, which XLA must store as it is, and not merge into the steps around it.

    On a CPU, a merged step can miss a fast kernel, or be computed once for each of its readers.
    """
    return jax.lax.optimization_barrier(x)
