"""A 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), after Lavin and Gray (2016).

Each 4 x 4 tile of the output is A^T [(G kernel G^T) * (B^T input B)] A. That takes 36 products
where the direct form takes 144, and summing them over channels is 36 large matrix products. It is
all linear algebra, so JAX derives gradients that save as much. The transforms enlarge rounding
errors, so it is used in float32 only.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_BT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_AT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
# A Kronecker product applies a matrix along both sides of a flattened tile at once.
_INPUT, _KERNEL, _OUTPUT = (np.kron(m, m).astype(np.float32) for m in (_BT, _G, _AT))


def pays(x: Float[Array, "n height width channels"], kernel: Array, stride: int) -> bool:
    """Returns whether this form applies, and saves more than its transforms cost."""
    n, height, width, _ = x.shape
    tiles = _tiles(height) * _tiles(width)
    applies = x.dtype == jnp.float32 and stride == 1 and len(kernel) == 3
    fills_its_tiles = height * width >= 0.7 * 16 * tiles
    return applies and fills_its_tiles and min(kernel.shape[2:]) >= 64 and n * tiles >= 64


def convolve(
    x: Float[Array, "n height width channels"], kernel: Float[Array, "3 3 channels filters"]
) -> Float[Array, "n height width filters"]:
    """Returns the convolution at stride 1, with one pixel of padding."""
    weights = jnp.dot(_KERNEL, kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])
    tiles = _tiles(x.shape[1]) * _tiles(x.shape[2])
    if tiles < 64 or max(kernel.shape[2:]) > 64:
        return _transformed(weights, x)
    # Large, narrow maps wait on memory. A few at a time stay in the cache, and there it is cheaper
    # to transform them again for the gradient than to store them.
    blocks = x.reshape(-1, math.gcd(len(x), max(1, 256 // tiles)), *x.shape[1:])
    y = jax.lax.map(functools.partial(jax.checkpoint(_transformed), weights), blocks)
    return y.reshape(-1, *y.shape[2:])


def _transformed(weights: Float[Array, "36 channels filters"], x: Array) -> Array:
    n, height, width, channels = x.shape
    rows, columns = _tiles(height), _tiles(width)
    x = jnp.pad(x, [(0, 0), (1, 4 * rows + 3 - height), (1, 4 * columns + 3 - width), (0, 0)])
    # An input tile is 6 x 6: a 4 x 4 block, and two rows and columns of its neighbours.
    x = x.reshape(n, rows + 1, 4, columns + 1, 4, channels).transpose(2, 4, 0, 1, 3, 5)
    x = jnp.concatenate([x[:, :, :, :-1], x[:2, :, :, 1:]], axis=0)
    x = jnp.concatenate([x[:, :, :, :, :-1], x[:, :2, :, :, 1:]], axis=1)

    inputs = jnp.dot(_INPUT, x.reshape(36, -1)).reshape(36, -1, channels)
    y = jnp.dot(_OUTPUT, (inputs @ weights).reshape(36, -1))

    y = y.reshape(4, 4, n, rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
    return y.reshape(n, 4 * rows, 4 * columns, -1)[:, :height, :width]


def _tiles(pixels: int) -> int:
    return -(-pixels // 4)
