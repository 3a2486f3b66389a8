"""Splits a function in two, so that work on its weights alone is done once and not in each call.

A layer can then fold, round or quantise its kernel where it uses it, which is the plain way to
write it, and pay nothing for that per image.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
from jax.extend import core
from jax.interpreters import partial_eval
from jaxtyping import PyTree


class Hoisted(NamedTuple):
    """`finish(prepare(weights), inputs)` equals `function(weights, inputs)`."""

    prepare: Callable[[PyTree], PyTree]
    finish: Callable[[PyTree, PyTree], PyTree]


def hoist(function: Callable[[PyTree, PyTree], PyTree], weights: PyTree, inputs: PyTree) -> Hoisted:
    """Returns the two parts, for arguments of these shapes. Nothing is run."""

    @functools.cache  # A jitted function that is called many times is split and traced once.
    def split_call(program: Any, is_weight: tuple[bool, ...]) -> Hoisted:
        prepare, finish = _split(program, is_weight, split_call)
        return Hoisted(jax.jit(prepare), jax.jit(finish))

    program, shapes = jax.make_jaxpr(function, return_shape=True)(weights, inputs)
    is_weight = [True] * len(jax.tree.leaves(weights)) + [False] * len(jax.tree.leaves(inputs))
    flat, structure = _split(program, is_weight, split_call), jax.tree.structure(shapes)
    return Hoisted(
        lambda weights: flat.prepare(jax.tree.leaves(weights)),
        lambda prepared, inputs: jax.tree.unflatten(
            structure, flat.finish(prepared, jax.tree.leaves(inputs))
        ),
    )


def _split(program: Any, is_weight: Iterable[bool], split_call: Callable[..., Hoisted]) -> Hoisted:
    """Splits a jaxpr. Its weights, inputs and outputs are lists of arrays."""
    jaxpr = getattr(program, "jaxpr", program)
    constants = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
    jaxpr, _ = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    weights = [v for v, flag in zip(jaxpr.invars, is_weight, strict=True) if flag]
    of_weights = set(weights)
    inputs = [v for v in jaxpr.invars if v not in of_weights]
    of_inputs = set(inputs)

    def is_early(atom: Any) -> bool:
        return not isinstance(atom, core.Literal) and atom in of_weights

    early: list[Any] = []
    late: list[Any] = []  # A step that reads neither, such as an `arange`, goes into both.
    calls: dict[int, Hoisted] = {}  # By their position in `late`.
    for step in jaxpr.eqns:
        reads_weights = tuple(map(is_early, step.invars))
        if step.effects or any(v in of_inputs for v in step.invars if isinstance(v, core.Var)):
            if step.primitive.name == "jit" and any(reads_weights):
                calls[len(late)] = split_call(step.params["jaxpr"], reads_weights)
            of_inputs.update(step.outvars)
            late.append(step)
        elif any(reads_weights):
            of_weights.update(step.outvars)
            early.append(step)
        else:
            early.append(step)
            late.append(step)
    read_late = [v for i, step in enumerate(late) if i not in calls for v in step.invars]
    handed_over = list(dict.fromkeys(filter(is_early, [*read_late, *jaxpr.outvars])))

    def prepare(given: list[Any]) -> PyTree:
        known = constants | dict(zip(weights, given, strict=True))
        for step in early:
            known.update(zip(step.outvars, _run(step, known), strict=True))
        inner = {i: calls[i].prepare(_read(filter(is_early, late[i].invars), known)) for i in calls}
        return _read(handed_over, known), inner

    def finish(prepared: PyTree, given: list[Any]) -> list[Any]:
        own, inner = prepared
        known = constants | dict(zip([*handed_over, *inputs], [*own, *given], strict=True))
        for i, step in enumerate(late):
            if i in calls:
                others = itertools.filterfalse(is_early, step.invars)
                results = calls[i].finish(inner[i], _read(others, known))
            else:
                results = _run(step, known)
            known.update(zip(step.outvars, results, strict=True))
        return _read(jaxpr.outvars, known)

    return Hoisted(prepare, finish)


def _run(step: Any, known: dict[Any, Any]) -> list[Any]:
    primitive = step.primitive
    with step.ctx.manager:
        result = primitive.bind(
            *_read(step.invars, known), **primitive.get_bind_params(step.params)
        )
    return result if primitive.multiple_results else [result]


def _read(atoms: Iterable[Any], known: dict[Any, Any]) -> list[Any]:
    return [atom.val if isinstance(atom, core.Literal) else known[atom] for atom in atoms]
