"""Batch normalisation (Ioffe and Szegedy, 2015), and its gradient written out for CPUs."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fscil_jax.algebra import apart
from fscil_jax.models.convolution import Maps

Channels = Float[Array, " channels"]
Normalised = tuple[Maps, Channels, Channels]  # The output, and the batch's mean and variance.
_PIXELS = (0, 1, 2)
_EPSILON = 1e-5


def affine(
    scale: Channels, bias: Channels, mean: Channels, variance: Channels
) -> tuple[Array, Array]:
    """Returns the gain and the shift that normalise maps with these statistics."""
    gain = scale * jax.lax.rsqrt(variance + _EPSILON)
    return _spread(gain), _spread(bias - mean * gain)


def normalise(x: Maps, scale: Channels, bias: Channels) -> Normalised:
    """Returns `x` normalised by its own statistics, which are computed in float32."""
    return _normalised(itertools.repeat(x.astype(jnp.float32)), x.dtype, scale, bias)


@jax.custom_vjp
def normalise_on_cpu(x: Maps, scale: Channels, bias: Channels) -> Normalised:
    """Returns what `normalise` does, and never stores a float32 copy of the maps."""
    return _normalised(_widened_anew(x), x.dtype, scale, bias)


def _normalised(x: Iterator[Maps], dtype: Any, scale: Channels, bias: Channels) -> Normalised:
    mean = next(x).mean(_PIXELS)
    variance = jnp.maximum(jnp.square(next(x)).mean(_PIXELS) - jnp.square(mean), 0)
    gain, shift = affine(scale, bias, mean, variance)
    return (next(x) * gain + shift).astype(dtype), mean, variance


def _forward(x: Maps, scale: Channels, bias: Channels) -> tuple[Normalised, tuple[Array, ...]]:
    y, mean, variance = normalise_on_cpu(x, scale, bias)
    return (y, mean, variance), (x, scale, mean, variance)


def _backward(saved: tuple[Array, ...], gradients: Normalised) -> Normalised:
    (maps, scale, mean, variance), (of_output, of_mean, of_variance) = saved, gradients
    count, inverse = maps.size // len(mean), jax.lax.rsqrt(variance + _EPSILON)
    # One barrier for both, so that XLA does not take these copies for the forward pass's.
    x, dy = map(_widened_anew, jax.lax.optimization_barrier((maps, of_output)))
    of_bias = next(dy).sum(_PIXELS)
    of_scale = inverse * ((next(dy) * next(x)).sum(_PIXELS) - mean * of_bias)
    # The variance and the mean each add a term to the gradient of `x`.
    gain = scale * inverse
    slope = (2 * of_variance - gain * inverse * of_scale) / count
    offset = (of_mean - gain * of_bias) / count - slope * mean
    dx = _spread(gain) * next(dy) + _spread(slope) * next(x) + _spread(offset)
    return dx.astype(maps.dtype), of_scale, of_bias


normalise_on_cpu.defvjp(_forward, _backward)


def _widened_anew(x: Maps) -> Iterator[Maps]:
    """Yields `x` in float32. XLA would store a copy that is read twice, so each is kept apart."""
    while True:
        x = apart(x)
        yield x.astype(jnp.float32)


def _spread(vector: Channels) -> Float[Array, "1 1 1 channels"]:
    return jax.lax.broadcast_to_rank(vector, 4)
