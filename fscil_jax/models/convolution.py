"""Convolution, with two fast paths for CPUs.

`convolve` is the only public function, and every path computes the same values as `lax.conv`.
XLA's CPU backend runs the gradients of a convolution several times slower than the convolution
itself, and far slower still inside a `scan`. The fast paths restate them as what it runs well:

- `onednn`: forward convolutions. Compile it with `Hardware.jit`, which switches oneDNN on.
- `matmul`: matrix products, for ARM and other JAX builds without oneDNN.

In training, both hand their wide 3 x 3 layers to `winograd`.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fscil_jax.algebra import apart
from fscil_jax.hardware.arithmetic import Path
from fscil_jax.models import winograd

Maps = Float[Array, "n _height _width _channels"]  # Axes with a _ may differ within a function.
Kernel = Float[Array, "rows columns channels filters"]
Padding = tuple[tuple[int, int], tuple[int, int]]


def convolve(
    x: Maps, kernel: Kernel, stride: int = 1, path: Path = "xla", train: bool = False
) -> Maps:
    """Returns `x` convolved with a square kernel of odd size, padded by half of that size."""
    if path == "xla":
        return _lax(x, kernel, stride, _centred(kernel))
    if train and winograd.pays(x, kernel, stride):
        return winograd.convolve(x, kernel)
    taps, _, channels, filters = kernel.shape
    is_halving = (taps, stride, x.shape[1] % 2, x.shape[2] % 2) == (3, 2, 0, 0)
    if train and is_halving and (path, x.dtype) == ("matmul", jnp.float32):
        return jnp.dot(_windows_at_stride_2(x), kernel.reshape(-1, filters))
    if taps == 1 or taps * taps * channels <= 32:
        # With so few inputs per output, as in a stem, it is cheapest to gather them first.
        for axis in (2, 1):
            x = _unfold(axis, taps, stride, _centred(kernel)[0], x)
        kernel, stride = kernel.reshape(1, 1, -1, filters), 1
    return _fast(x, kernel, stride, path)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _fast(x: Maps, kernel: Kernel, stride: int, path: Path) -> Maps:
    return _PRIMITIVES[path][0](x, kernel, stride, _centred(kernel))


def _forward(x: Maps, kernel: Kernel, stride: int, path: Path) -> tuple[Maps, tuple[Maps, Kernel]]:
    return _fast(x, kernel, stride, path), (x, kernel)


def _backward(stride: int, path: Path, saved: tuple[Maps, Kernel], dy: Maps) -> tuple[Maps, Kernel]:
    x, kernel = saved
    correlate, kernel_gradient = _PRIMITIVES[path]

    # Input pixels at the same offset within the stride meet the same taps, so each offset's
    # gradient is a dense convolution of `dy` and no zeros are multiplied.
    def at_offset(row: int, column: int) -> Maps:
        (down, top), (right, left) = (divmod(i + len(kernel) // 2, stride) for i in (row, column))
        taps = _moved(lambda k: k[top::stride, left::stride][::-1, ::-1].swapaxes(2, 3), kernel)
        padding = (taps.shape[0] - 1 - down, down), (taps.shape[1] - 1 - right, right)
        return correlate(dy, taps, 1, padding)

    offsets = range(stride)
    dx = jnp.stack([jnp.stack([at_offset(i, j) for j in offsets], 3) for i in offsets], 2)
    dx = dx.reshape(len(x), dy.shape[1] * stride, dy.shape[2] * stride, -1)
    return dx[:, : x.shape[1], : x.shape[2]], kernel_gradient(x, dy, len(kernel), stride)


_fast.defvjp(_forward, _backward)


def _lax(x: Maps, kernel: Kernel, stride: int, padding: Padding) -> Maps:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


def _onednn_kernel_gradient(x: Maps, dy: Maps, taps: int, stride: int) -> Kernel:
    """A 3-D convolution of `x` by `dy`, with images as channels and channels as the long axis."""
    if taps == 1:
        return jnp.einsum("nhwc,nhwf->cf", apart(x), apart(dy))[None, None]
    half = taps // 2
    padding = [(half, (dy.shape[i] - 1) * stride + 1 + half - x.shape[i]) for i in (1, 2)]

    def gradient(x: Maps, dy: Maps) -> Kernel:
        return lax.conv_general_dilated(
            _moved(lambda x: x.transpose(0, 2, 3, 4, 1), apart(x[None])),
            _moved(lambda dy: dy.transpose(1, 2, 0, 3)[:, :, None], dy),
            window_strides=(1, 1, 1),
            padding=[*padding, (0, 0)],
            rhs_dilation=(stride, stride, 1),
            dimension_numbers=("NDHWC", "DHWIO", "NDHWC"),
        )[0]

    return _sum_over_blocks(gradient, x, dy, 16 if x.size > 2**21 else len(x))


def _matmul(x: Maps, kernel: Kernel, stride: int, padding: Padding) -> Maps:
    """Unfolds the kernel's columns before the product and adds its rows after: 3 copies, not 9."""
    rows, columns, channels, filters = kernel.shape
    matrix = _moved(lambda k: k.transpose(1, 2, 0, 3).reshape(columns * channels, -1), kernel)

    def product(x: Maps) -> Maps:
        x = _moved(functools.partial(_unfold, 2, columns, stride, padding[1]), x)
        y = jnp.dot(x.reshape(-1, len(matrix)), matrix, preferred_element_type=jnp.float32)
        y = y.reshape(*x.shape[:3], rows, filters)
        shifted = [_taps(y[..., i, :], 1, rows, stride, padding[0])[i] for i in range(rows)]
        return functools.reduce(jnp.add, shifted).astype(x.dtype)

    y = lax.map(product, _blocks(x, _images_in_cache(x)))
    return y.reshape(-1, *y.shape[2:])


def _matmul_kernel_gradient(x: Maps, dy: Maps, taps: int, stride: int) -> Kernel:
    """One product of `x`, shifted along its rows, with `dy`, shifted along its columns."""
    half = taps // 2

    def shift_rows(x: Array) -> Array:
        return jnp.concatenate(_taps(x.transpose(3, 0, 1, 2), 2, taps, stride, (half, half)))

    def shift_columns(dy: Array) -> Array:
        gaps = (0, (x.shape[2] - 1) % stride, stride - 1)
        dy = lax.pad(dy, jnp.zeros((), dy.dtype), [(0, 0, 0), (0, 0, 0), gaps, (0, 0, 0)])
        return jnp.concatenate(_taps(dy, 2, taps, 1, (half, half))[::-1], -1)

    def gradient(x: Maps, dy: Maps) -> Array:
        left = _moved(shift_rows, x).reshape(taps * x.shape[-1], -1)
        right = _moved(shift_columns, dy).reshape(-1, taps * dy.shape[-1])
        return jnp.dot(left, right, preferred_element_type=jnp.float32)

    total = _sum_over_blocks(gradient, x, dy, _images_in_cache(x))
    return total.reshape(taps, x.shape[-1], taps, -1).swapaxes(1, 2)


_PRIMITIVES = {
    "onednn": (_lax, _onednn_kernel_gradient),
    "matmul": (_matmul, _matmul_kernel_gradient),
}


def _centred(kernel: Kernel) -> Padding:
    half = len(kernel) // 2
    return (half, half), (half, half)


def _moved(rearrange: Callable[[Array], Array], x: Array) -> Array:
    """Rearranges `x` as raw bits, through which no gradient flows.

    XLA would otherwise widen bfloat16 to copy it, and fold a transpose into the operation that
    follows, which then misses its fast kernel.
    """
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"uint{8 * x.dtype.itemsize}"))
    return lax.bitcast_convert_type(rearrange(bits), x.dtype)


def _taps(x: Array, axis: int, taps: int, stride: int, padding: tuple[int, int]) -> list[Array]:
    """Returns what each tap of a kernel sees of `x` along one axis."""
    x = jnp.pad(x, [padding if i == axis else (0, 0) for i in range(x.ndim)])
    span = x.shape[axis] - taps + 1
    return [lax.slice_in_dim(x, i, i + span, stride, axis) for i in range(taps)]


def _unfold(axis: int, taps: int, stride: int, padding: tuple[int, int], x: Array) -> Array:
    return jnp.concatenate(_taps(x, axis, taps, stride, padding), -1)


def _windows_at_stride_2(x: Maps) -> Maps:
    """Returns each 3 x 3 window as channels. Strided slices would have a far slower gradient."""
    n, height, width, channels = x.shape
    pairs = x.reshape(n, height // 2, 2, width // 2, 2 * channels)

    def with_left_neighbour(row: Maps) -> Maps:
        left = jnp.pad(row[:, :, :-1, channels:], [(0, 0), (0, 0), (1, 0), (0, 0)])
        return jnp.concatenate([left, row], -1)

    middle, below = (with_left_neighbour(pairs[:, :, i]) for i in (0, 1))
    above = jnp.pad(below[:, :-1], [(0, 0), (1, 0), (0, 0), (0, 0)])
    return jnp.concatenate([above, middle, below], -1)


def _images_in_cache(x: Maps) -> int:
    return 2 ** max(0, int(math.log2(4096 / (x.shape[1] * x.shape[2]))))


def _blocks(x: Array, images: int) -> Array:
    return x.reshape(-1, math.gcd(len(x), images), *x.shape[1:])


def _sum_over_blocks(f: Callable[[Maps, Maps], Array], x: Maps, dy: Maps, images: int) -> Array:
    """Sums `f` over blocks of images small enough for the rearranged copies to stay in cache."""
    xs, dys = _blocks(x, images), _blocks(dy, images)
    if len(xs) == 1:
        return f(x, dy).astype(x.dtype)
    zero = jnp.zeros(jax.eval_shape(f, xs[0], dys[0]).shape, jnp.float32)
    total, _ = lax.scan(lambda s, b: (s + f(*b).astype(s.dtype), None), zero, (xs, dys))
    return total.astype(x.dtype)
