"""The layers that convolutional encoders are made of."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from fscil_jax.algebra import apart
from fscil_jax.hardware.arithmetic import Arithmetic, Path
from fscil_jax.models import normalisation
from fscil_jax.models.convolution import Maps, convolve

Windows = Float[Array, "n height 2 width 2 channels"]


def he_normal(key: PRNGKeyArray, shape: tuple[int, int, int, int]) -> Array:
    """Returns a random kernel. Drawn as a matrix it has the same values, and compiles sooner."""
    height, width, channels, filters = shape
    draw = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
    return draw(key, (channels, height * width * filters)).reshape(shape)


class ConvNorm(nn.Module):
    """A convolution, then batch normalisation over the images of all devices."""

    filters: int
    size: int = 3
    stride: int = 1
    pool: bool = False  # 2 x 2 max-pooling before the normalisation, which quarters its cost.
    arithmetic: Arithmetic = Arithmetic()

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        dtype, path = self.arithmetic
        kernel = self.param("kernel", he_normal, (self.size, self.size, x.shape[-1], self.filters))
        scale = self.param("scale", nn.initializers.ones, (self.filters,))
        bias = self.param("bias", nn.initializers.zeros, (self.filters,))
        mean = self.variable("batch_stats", "mean", jnp.zeros, self.filters)
        variance = self.variable("batch_stats", "variance", jnp.ones, self.filters)

        def convolved(kernel: jax.Array) -> Maps:
            y = convolve(x.astype(dtype), kernel.astype(dtype), self.stride, path, train)
            return halve(y, path) if self.pool else y

        if not train:
            # Frozen statistics fold into the kernel, which saves a pass over the activations.
            gain, shift = normalisation.affine(scale, bias, mean.value, variance.value)
            if self.pool:  # A negative gain does not pass through a maximum.
                return (convolved(kernel) * gain + shift).astype(dtype)
            return convolved(kernel * gain) + shift.astype(dtype)

        normalise = normalisation.normalise if path == "xla" else normalisation.normalise_on_cpu
        y, batch_mean, batch_variance = normalise(convolved(kernel), scale, bias)
        mean.value = 0.9 * mean.value + 0.1 * batch_mean
        variance.value = 0.9 * variance.value + 0.1 * batch_variance
        return y


class Staged(nn.Module):
    """A convolutional network with one width per stage."""

    widths: tuple[int, ...]
    arithmetic: Arithmetic = Arithmetic()

    @property
    def layers(self) -> dict[str, int]:
        """Each stage's width by the name of its view."""
        names = [*(f"stage{i}" for i in range(1, len(self.widths))), "last"]
        return dict(zip(names, self.widths, strict=True))


def halve(x: Maps, path: Path = "xla") -> Maps:
    """Returns the maximum over 2 x 2 windows. An odd last row or column is dropped."""
    n, height, width, channels = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2].reshape(n, -1, 2, width // 2, 2, channels)
    return x.max((2, 4)) if path == "xla" else _maximum_on_cpu(x)


@jax.custom_jvp
def _maximum_on_cpu(windows: Windows) -> Maps:
    return windows.max((2, 4))


@_maximum_on_cpu.defjvp
def _maximum_gradient(primals: tuple[Windows], tangents: tuple[Windows]) -> tuple[Maps, Maps]:
    """Equal maxima share the gradient, as in JAX's own rule, which is slow to count them."""
    (windows,), (changes,) = primals, tangents
    best = windows.max((2, 4))
    ties = sum(jnp.float32(windows[:, :, i, :, j] == best) for i in (0, 1) for j in (0, 1))
    shares = apart(jnp.reciprocal(ties).astype(best.dtype))
    return best, shares * jnp.where(windows == best[:, :, None, :, None], changes, 0).sum((2, 4))


def max_pool(x: Maps) -> Maps:
    """Returns the maximum over 3 x 3 windows at stride 2.

    It is written with slices, which a CPU runs much faster than `nn.max_pool`.
    """
    for axis in (1, 2):
        size = x.shape[axis]
        x = jnp.pad(
            x, [(1, 1) if i == axis else (0, 0) for i in range(4)], constant_values=-jnp.inf
        )
        taps = [jax.lax.slice_in_dim(x, i, i + size, 2, axis) for i in range(3)]
        x = functools.reduce(jnp.maximum, taps)
    return x
