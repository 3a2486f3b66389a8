"""A 3 x 3 convolution by Winograd's F(m x m, 3 x 3), after Lavin and Gray (2016).

Each m x m tile of the output is A^T [(G kernel G^T) * (B^T input B)] A. That takes (m + 2)^2
products where the direct form takes 9 m^2, and summing them over channels is as many large matrix
products. It is all linear algebra, so JAX derives gradients that save as much. The transforms
enlarge rounding errors, the more so for a large tile. So m is 4 in float32, and 2 in bfloat16.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fscil_jax.algebra import apart


class _Form(NamedTuple):
    m: int
    least_channels: int  # With fewer, the transforms cost more than they save.
    bt: Any
    g: Any
    at: Any

    def tiles(self, x: Array) -> tuple[int, int]:
        return -(-x.shape[1] // self.m), -(-x.shape[2] // self.m)


_FORMS = {
    "float32": _Form(
        m=4,
        least_channels=64,
        bt=[
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        g=np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        at=[[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
    "bfloat16": _Form(
        m=2,
        least_channels=256,
        bt=[[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        g=np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
        at=[[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
}


def pays(x: Float[Array, "n height width channels"], kernel: Array, stride: int) -> bool:
    """Returns whether this form applies, and saves more than its transforms cost."""
    if x.dtype.name not in _FORMS or stride != 1 or len(kernel) != 3:
        return False
    form, (n, height, width, _) = _FORMS[x.dtype.name], x.shape
    tiles = math.prod(form.tiles(x))
    fills_its_tiles = height * width >= 0.7 * form.m**2 * tiles
    return fills_its_tiles and min(kernel.shape[2:]) >= form.least_channels and n * tiles >= 64


def convolve(
    x: Float[Array, "n height width channels"], kernel: Float[Array, "3 3 channels filters"]
) -> Float[Array, "n height width filters"]:
    """Returns the convolution at stride 1, with one pixel of padding."""
    form = _FORMS[x.dtype.name]
    weights = _on_both_sides(form.g, kernel).reshape(-1, *kernel.shape[2:])
    tiles = math.prod(form.tiles(x))
    if tiles < 64 or max(kernel.shape[2:]) > 64:
        return _transformed(weights, x)
    # Large, narrow maps wait on memory. A few at a time stay in the cache, and there it is cheaper
    # to transform them again for the gradient than to store them.
    blocks = x.reshape(-1, math.gcd(len(x), max(1, 256 // tiles)), *x.shape[1:])
    y = jax.lax.map(functools.partial(jax.checkpoint(_transformed), weights), blocks)
    return y.reshape(-1, *y.shape[2:])


def _transformed(weights: Float[Array, "products channels filters"], x: Array) -> Array:
    form, (n, height, width, channels) = _FORMS[x.dtype.name], x.shape
    m, (rows, columns) = form.m, form.tiles(x)
    below, right = m * (rows + 1) - 1 - height, m * (columns + 1) - 1 - width
    x = jnp.pad(apart(x), [(0, 0), (1, below), (1, right), (0, 0)])
    # An input tile is an m x m block, and two rows and columns of its neighbours.
    x = x.reshape(n, rows + 1, m, columns + 1, m, channels).transpose(2, 4, 0, 1, 3, 5)
    x = jnp.concatenate([x[:, :, :, :-1], x[:2, :, :, 1:]], axis=0)
    x = jnp.concatenate([x[:, :, :, :, :-1], x[:, :2, :, :, 1:]], axis=1)

    inputs = _on_both_sides(form.bt, x).reshape(len(weights), -1, channels)
    y = _on_both_sides(form.at, inputs @ weights)

    y = apart(apart(y.reshape(m, m, n, rows, columns, -1)).transpose(2, 3, 0, 4, 1, 5))
    return y.reshape(n, m * rows, m * columns, -1)[:, :height, :width]


def _on_both_sides(matrix: Any, tiles: Array) -> Array:
    """Returns M tile M^T, flattened, for the tiles in the leading axes. It is one product."""
    both = np.kron(matrix, matrix).astype(tiles.dtype)
    return apart(jnp.dot(both, apart(tiles.reshape(both.shape[1], -1))))
