"""A hash of what a function computes, taken from JAX's trace of it. Nothing is run.

A value's hash is made of the operation that gave it and the hashes of that operation's inputs. So
comments, names, unused code, the order of independent lines and the division into functions change
nothing, while any other operation or constant does.
"""

import hashlib
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jaxtyping import PyTree

from fscil_jax.hashing import fingerprint

# These only call another traced function. Any gradient has been written out by the time of a trace.
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "remat2")


def output_hashes(function: Callable[..., Any], *arguments: Any) -> PyTree[str]:
    """Returns a hash for each array that the function returns. Only its arguments' shapes count."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return jax.tree.unflatten(jax.tree.structure(shapes), _of_program(program))


def program_hash(function: Callable[..., Any], *arguments: Any) -> str:
    """Returns one hash for all the arrays that the function returns, and for their names."""
    leaves = jax.tree.leaves_with_path(output_hashes(function, *arguments))
    return fingerprint([(jax.tree_util.keystr(path), leaf) for path, leaf in leaves])


def _of_program(program: Any, inputs: Sequence[str] | None = None) -> list[str]:
    """Returns the hashes of a jaxpr's outputs, given those of its inputs."""
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    if inputs is None:
        inputs = [_hash(i, v.aval.shape, v.aval.dtype) for i, v in enumerate(jaxpr.invars)]
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    known |= zip(jaxpr.constvars, map(_of_constant, constants), strict=True)

    def read(v: Any) -> str:
        is_literal = isinstance(v, core.Literal)
        return _of_constant(np.asarray(v.val, v.aval.dtype)) if is_literal else known[v]

    effects = []  # Writes to a `jax.Ref` reach the outputs without being their inputs.
    for step in jaxpr.eqns:
        name, operands = step.primitive.name, [read(v) for v in step.invars]
        if name.startswith("debug"):
            continue
        if name in _CALLS:
            (called,) = (value for value in step.params.values() if hasattr(value, "eqns"))
            outputs = _of_program(called, operands)
            whole = _hash(outputs)
        else:
            whole = _hash(
                name, operands, [_of_option(*item) for item in sorted(step.params.items())]
            )
            outputs = [f"{whole}{i}" for i in range(len(step.outvars))]
        known |= zip(step.outvars, outputs, strict=True)
        if any("Debug" not in type(effect).__name__ for effect in step.effects):
            effects.append(whole)
    return [_hash(read(v), effects) if effects else read(v) for v in jaxpr.outvars]


def _of_option(name: str, value: Any) -> Any:
    if name == "callback":  # Python that runs outside the trace may have changed in any way.
        return uuid.uuid4()
    if hasattr(value, "eqns"):  # The body of a loop, or a branch.
        return name, _of_program(value)
    if isinstance(value, tuple | list) and name != "impl":  # A PRNG is known by its name alone.
        return [_of_option(name, item) for item in value]
    return name, _of_constant(value) if isinstance(value, np.ndarray) else str(value)


def _of_constant(value: Any) -> str:
    if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            value = jax.random.key_data(value)
    return fingerprint(np.asarray(value))


def _hash(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
