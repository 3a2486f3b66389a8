"""A function of one input as an ONNX model of many, through jax2onnx."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend import core
from jaxtyping import Array

from fscil_jax.errors import UserError

PRODUCER = "fscil-jax"


def converted(
    function: Callable[[Array], dict[str, Array]], one: jax.ShapeDtypeStruct, about: str
) -> bytes:
    """Returns the file's content. Its input is "inputs"; its outputs are the function's keys."""
    with _converter() as to_onnx:
        # It swaps Flax's functions for its own, so it gets a finished trace, without loops.
        with jax.disable_jit():
            trace, outputs = jax.make_jaxpr(function, return_shape=True)(one)
        try:
            model = to_onnx(
                jax.vmap(lambda x: _replayed(trace, [x])),
                [jax.ShapeDtypeStruct(("n", *one.shape), one.dtype)],
                input_names=["inputs"],
                output_names=sorted(outputs),
            )
        except Exception as error:  # A user's network or method can fail there in any way.
            raise UserError(f"cannot convert this model: {error}; export it as .jax") from error
    used, constants = {x for node in model.graph.node for x in node.input}, model.graph.initializer
    for position in reversed(range(len(constants))):  # ONNX Runtime warns of each unused one.
        if constants[position].name not in used:
            del constants[position]
    model.producer_name = PRODUCER
    model.metadata_props.add(key="about", value=about)
    return bytes(model.SerializeToString())


@contextlib.contextmanager
def _converter() -> Iterator[Callable[..., Any]]:
    """Yields jax2onnx's function, and then takes back what that changes in the whole program."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It loads ONNX Runtime.
    for name in ("jax2onnx", "onnx_ir"):  # They log a traceback for each plugin that they skip.
        logging.getLogger(name).setLevel(logging.ERROR)
    cumsum, handlers = jax.numpy.cumsum, list(logging.root.handlers)
    try:
        from jax2onnx import to_onnx
    except ModuleNotFoundError as error:
        raise UserError('ONNX needs an extra: pip install -e ".[onnx]" in your clone') from error
    try:
        yield to_onnx
    finally:
        jax.numpy.cumsum, logging.root.handlers = cumsum, handlers


def _replayed(trace: Any, arguments: Sequence[Any]) -> list[Any]:
    """Evaluates a trace, in other words where JAX has an operation that the converter lacks."""
    program = trace.jaxpr
    names = [*program.constvars, *program.invars]
    values = dict(zip(names, [*trace.consts, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, core.Literal) else values[variable]

    for step in program.eqns:
        xs, options = [read(variable) for variable in step.invars], step.params
        match step.primitive.name:
            case "jit" | "custom_jvp_call":
                ys = _replayed(options.get("jaxpr") or options["call_jaxpr"], xs)
            case "stack":
                axis = options["axis"]
                ys = [jax.lax.concatenate([jax.lax.expand_dims(x, [axis]) for x in xs], axis)]
            case "unstack":
                rows = range(len(step.outvars))
                ys = [jax.lax.index_in_dim(xs[0], i, options["axis"], False) for i in rows]
            case "pad" if all(min(p) >= 0 == p[2] for p in options["padding_config"]):
                ys = [_padded(xs[0], xs[1], options["padding_config"])]
            case _:
                y = step.primitive.bind(*xs, **options)
                ys = y if step.primitive.multiple_results else [y]
        values.update(zip(step.outvars, ys, strict=True))
    return [read(variable) for variable in program.outvars]


def _padded(x: Array, fill: Array, widths: Sequence[tuple[int, int, int]]) -> Array:
    for axis, (*margins, _) in enumerate(widths):
        before, after = (
            [jax.lax.broadcast(fill, (*x.shape[:axis], width, *x.shape[axis + 1 :]))] * bool(width)
            for width in margins
        )
        x = jax.lax.concatenate([*before, x, *after], axis)
    return x
