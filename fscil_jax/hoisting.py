"""Splits a function in two, so that work on its weights alone is done once and not in each call.

A layer can then fold, round or quantise its kernel where it uses it, which is the plain way to
write it, and pay nothing for that per image.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.extend import core
from jax.interpreters import partial_eval
from jaxtyping import Array, PyTree


class Hoisted(NamedTuple):
    """`finish(prepare(weights), inputs)` equals `function(weights, inputs)`."""

    prepare: Callable[[PyTree], list[Array]]
    finish: Callable[[list[Array], PyTree], PyTree]


def hoist(function: Callable[[PyTree, PyTree], PyTree], weights: PyTree, inputs: PyTree) -> Hoisted:
    """Returns the two parts, for arguments of these shapes. Nothing is run."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(weights, inputs)
    whole = _used_part(program.jaxpr)
    count = len(jax.tree.leaves(weights))
    of_weights, of_inputs = set(whole.invars[:count]), set(whole.invars[count:])
    early, late = [], []  # A step that reads neither, such as an `arange`, goes into both.
    for step in whole.eqns:
        operands = _variables(step.invars)
        if step.effects or not of_inputs.isdisjoint(operands):
            of_inputs.update(step.outvars)
            late.append(step)
        elif not of_weights.isdisjoint(operands):
            of_weights.update(step.outvars)
            early.append(step)
        else:
            early.append(step)
            late.append(step)
    read_late = _variables([*(v for step in late for v in step.invars), *whole.outvars])
    handed_over = [v for v in dict.fromkeys(read_late) if v in of_weights]

    def run(part: Any, *arguments: PyTree) -> list[Array]:
        return jax.core.eval_jaxpr(part, program.consts, *jax.tree.leaves(arguments))

    first = _program(whole, whole.invars[:count], early, handed_over)
    second = _program(whole, handed_over + whole.invars[count:], late, whole.outvars)
    return Hoisted(
        lambda weights: run(first, weights),
        lambda *both: jax.tree.unflatten(jax.tree.structure(shapes), run(second, *both)),
    )


def _used_part(jaxpr: Any) -> Any:
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]


def _program(whole: Any, inputs: list[Any], steps: list[Any], outputs: list[Any]) -> Any:
    unnamed = whole.debug_info.with_unknown_names()
    return whole.replace(invars=inputs, eqns=steps, outvars=outputs, debug_info=unnamed)


def _variables(atoms: list[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]
