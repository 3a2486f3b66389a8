import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fscil_jax import hardware
from fscil_jax.models import normalisation, winograd
from fscil_jax.models.convolution import convolve
from fscil_jax.models.layers import Arithmetic, halve

# Images, height, width, channels, taps, stride. The last is large enough to be summed in blocks.
SHAPES = [
    (2, 6, 5, 3, 3, 1),
    (2, 6, 5, 3, 3, 2),
    (3, 6, 6, 5, 3, 1),
    (2, 8, 6, 5, 3, 2),
    (2, 7, 5, 5, 3, 2),
    (2, 7, 6, 5, 1, 2),
    (2, 9, 10, 5, 7, 2),
    (1, 1, 1, 5, 3, 2),
    (48, 96, 96, 5, 3, 1),
]


def values_and_gradients(f, x, kernel):
    y, backward = jax.vjp(f, x, kernel)
    dy = jnp.cos(jnp.arange(y.size, dtype=jnp.float32)).reshape(y.shape)
    return y, *backward(dy.astype(jnp.bfloat16).astype(y.dtype))


def check(shape, arithmetic, jit, tolerance, train=False):
    images, height, width, channels, taps, stride = shape
    rng = np.random.default_rng(0)
    x = jnp.asarray(rng.normal(size=(images, height, width, channels)), arithmetic.dtype)
    kernel = jnp.asarray(rng.normal(size=(taps, taps, channels, 4)), arithmetic.dtype)

    def plain(x, kernel):
        x, kernel = x.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1)
        y = jax.lax.conv(x, kernel, (stride, stride), [(taps // 2, taps // 2)] * 2)
        return y.transpose(0, 2, 3, 1)

    def ours(x, kernel):
        return convolve(x, kernel, stride, arithmetic.convolution, train)

    expected = values_and_gradients(plain, x.astype(jnp.float32), kernel.astype(jnp.float32))
    actual = jit(lambda x, kernel: values_and_gradients(ours, x, kernel))(x, kernel)
    for a, b in zip(actual, expected, strict=True):
        assert a.dtype == x.dtype
        np.testing.assert_allclose(np.float32(a), b, atol=tolerance * np.abs(b).max())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("path", ["xla", "onednn", "matmul"])
def test_every_path_equals_lax_conv(shape, path):
    check(shape, Arithmetic("float32", path), jax.jit, 2e-4)


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape[-1] == 2])
def test_strided_training_by_matrix_products_equals_lax_conv(shape):
    check(shape, Arithmetic("float32", "matmul"), jax.jit, 2e-4, train=True)


@pytest.mark.parametrize("shape", SHAPES)
def test_this_machines_fast_path_equals_lax_conv(shape):
    fast = hardware.detect()
    check(shape, fast.arithmetic, fast.jit, 2e-2)


@pytest.mark.parametrize("size", [(4, 4), (7, 8), (12, 11), (30, 32)])
def test_winograd_equals_lax_conv_and_serves_wide_float32_training(size):
    rng = np.random.default_rng(0)
    x = jnp.asarray(rng.normal(size=(64 if size[0] < 9 else 8, *size, 64)), jnp.float32)
    kernel = jnp.asarray(rng.normal(size=(3, 3, 64, 72 if size[0] < 30 else 64)), jnp.float32)
    assert winograd.pays(x, kernel, 1)
    assert not winograd.pays(x, kernel, 2)
    assert not winograd.pays(x.astype(jnp.bfloat16), kernel, 1)
    fast = functools.partial(convolve, path="matmul", train=True)
    actual = jax.jit(functools.partial(values_and_gradients, fast))(x, kernel)
    for a, b in zip(actual, values_and_gradients(convolve, x, kernel), strict=True):
        np.testing.assert_allclose(a, b, atol=5e-5 * np.abs(b).max())


def test_winograd_in_bfloat16_errs_as_little_as_a_few_roundings():
    rng = np.random.default_rng(0)
    x = jnp.asarray(rng.normal(size=(8, 5, 6, 256)), jnp.bfloat16)
    kernel = jnp.asarray(rng.normal(size=(3, 3, 256, 264)), jnp.bfloat16)
    assert winograd.pays(x, kernel, 1)
    fast = functools.partial(convolve, path="matmul", train=True)
    actual = jax.jit(functools.partial(values_and_gradients, fast))(x, kernel)
    expected = values_and_gradients(convolve, jnp.float32(x), jnp.float32(kernel))
    for a, b in zip(actual, expected, strict=True):
        assert np.linalg.norm(np.float32(a) - b) < 0.008 * np.linalg.norm(b)


def test_the_cpus_normalisation_and_pooling_have_jaxs_gradients():
    rng = np.random.default_rng(0)
    x = np.float32(rng.integers(3, size=(4, 5, 6, 3)))  # Many windows have equal maxima.
    scale, bias = np.float32(rng.normal(size=(2, 3)))

    def gradients(normalise, path):
        def loss(x, scale, bias):
            outputs = normalise(halve(x, path) + x[:, :2, :3], scale, bias)
            return sum(jnp.sin(y + jnp.arange(y.size).reshape(y.shape)).sum() for y in outputs)

        return jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(x, scale, bias)

    expected = gradients(normalisation.normalise, "xla")
    actual = gradients(normalisation.normalise_on_cpu, "matmul")
    chex.assert_trees_all_close(actual, expected, atol=2e-5)
