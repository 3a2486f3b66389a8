"""The layer that convolutional encoders are made of."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fscil_jax.algebra import per_channel
from fscil_jax.models.convolution import Maps, Path, convolve


class Arithmetic(NamedTuple):
    """How activations are computed. Parameters are float32 and do not depend on it."""

    dtype: str = "float32"
    convolution: Path = "xla"


class ConvNorm(nn.Module):
    """A convolution and batch normalisation, whose group is the whole batch."""

    filters: int
    size: int = 3
    stride: int = 1
    arithmetic: Arithmetic = Arithmetic()

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        dtype, path = self.arithmetic
        he_normal = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
        kernel = self.param("kernel", he_normal, (self.size, self.size, x.shape[-1], self.filters))
        scale = self.param("scale", nn.initializers.ones, (self.filters,))
        bias = self.param("bias", nn.initializers.zeros, (self.filters,))
        mean = self.variable("batch_stats", "mean", jnp.zeros, self.filters)
        variance = self.variable("batch_stats", "variance", jnp.ones, self.filters)

        def convolved(kernel: jax.Array) -> Maps:
            return convolve(x.astype(dtype), kernel.astype(dtype), self.stride, path)

        def affine(mean: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
            gain = scale * jax.lax.rsqrt(variance + 1e-5)
            return per_channel(gain, x), per_channel(bias - mean * gain, x)

        if not train:
            # Frozen statistics fold into the kernel, which saves a pass over the activations.
            gain, shift = affine(mean.value, variance.value)
            return convolved(kernel * gain) + shift.astype(dtype)

        y = convolved(kernel).astype(jnp.float32)
        batch_mean = y.mean((0, 1, 2))
        batch_variance = jnp.maximum(jnp.square(y).mean((0, 1, 2)) - jnp.square(batch_mean), 0)
        mean.value = 0.9 * mean.value + 0.1 * batch_mean
        variance.value = 0.9 * variance.value + 0.1 * batch_variance
        gain, shift = affine(batch_mean, batch_variance)
        return (y * gain + shift).astype(dtype)
