"""The hash of a computation changes with what is computed, and with nothing else."""

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies

from fscil_jax import tracing

X = np.ones(3, np.float32)


def digest(function):
    return tracing.program_hash(function, X)


def written_otherwise(values):
    unused = jnp.exp(values)  # noqa: F841
    jax.jit(lambda y: jax.debug.print("{}", y))(values)
    second, first = jnp.cos(values), jax.jit(lambda y: jnp.sin(y))(values)
    return first + 2 * second


def with_ref(step):
    def function(x):
        ref = jax.new_ref(x)
        ref[...] += step
        return ref[...]

    return function


def with_gradient(factor):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, g: (factor * g,))
    return jax.grad(lambda x: identity(x).sum())


def with_batching_rule(factor):
    scaled = jax.custom_batching.custom_vmap(lambda x: factor * x)
    scaled.def_vmap(lambda size, batched, x: (factor * x, batched[0]))
    return scaled


def test_names_order_unused_code_and_helper_functions_change_nothing():
    assert digest(written_otherwise) == digest(lambda x: jnp.sin(x) + 2 * jnp.cos(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: lambda x: x * (1 + n * 1e-6),
        lambda n: lambda x: x[None] * np.insert(np.zeros(5000), 2500, n)[:, None],
        lambda n: lambda x: x**n,
        lambda n: lambda x: (x - 1, 1 - x)[n - 1],
        lambda n: lambda x: jax.lax.scan(lambda c, y: (c + n * y, None), 0.0, x)[0],
        lambda n: lambda x: jax.lax.cond(x[0] > 1e9, lambda: x * n, lambda: x),
        lambda n: lambda x: jax.lax.while_loop(lambda y: y[0] < n, jnp.exp, x),
        lambda n: lambda x: jnp.linalg.solve(jnp.outer(x, x), n * x),
        lambda n: lambda x: jax.checkpoint(lambda y: jax.nn.relu(y - n))(x),
        lambda n: lambda x, key=jax.random.key(1): jax.random.normal(jax.random.fold_in(key, n)),  # noqa: B008
        lambda n: lambda x: {f"name{n}": x},
        with_batching_rule,
        with_ref,
        with_gradient,
    ],
)
def test_any_other_operation_or_constant_changes_the_hash(make):
    assert digest(make(1)) == digest(make(1)) != digest(make(2))


def test_a_call_back_into_python_matches_nothing():
    def function(x):
        return jax.pure_callback(np.sin, X, x)

    assert digest(function) != digest(function)


PROGRAMS = strategies.lists(
    strategies.sampled_from([jnp.sin, jnp.tanh, jnp.flip, jnp.cumsum]), max_size=4
)


@hypothesis.given(PROGRAMS, PROGRAMS)
def test_two_chains_of_operations_share_a_hash_only_if_they_are_the_same(first, second):
    def chain(steps, wrap):
        def function(x):
            for step in steps:
                x = wrap(step)(x)
            return x

        return function

    assert digest(chain(first, jax.jit)) == digest(chain(first, lambda step: step))
    assert (digest(chain(first, jax.jit)) == digest(chain(second, jax.jit))) == (first == second)
