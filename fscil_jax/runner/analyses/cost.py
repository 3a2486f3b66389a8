"""Time, memory, parameters and arithmetic (BiAG's Tables XII, XIV and XV)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from fscil_jax.methods import table
from fscil_jax.methods.method import Method
from fscil_jax.models.encoder import Encoder, EncoderSettings
from fscil_jax.report import summary
from fscil_jax.runner import stages
from fscil_jax.runner.analyses.study import Study
from fscil_jax.tables import Table

_BACKBONES = ("resnet18_224", "resnet50", "resnet101")  # The rows of Table XV.


def cost(study: Study) -> list[Table]:
    """Returns the run's stages, its encoders beside deeper ResNets, and its methods."""
    modules = {name: keyed.encoder.module for name, keyed in study.encoders.items()}
    for network in _BACKBONES:
        settings = EncoderSettings(network, stages=())
        modules[f"for comparison: {network}"] = Encoder(settings, settings.preprocessing())
    encoders = [[name, m.preprocessing.size, *encoder_cost(m)] for name, m in modules.items()]
    methods = [
        [name, *_method_cost(study, name, m)] for name, m in study.run.experiment.methods.items()
    ]
    return [
        summary.stages_table(study.finished.results),
        Table(
            "Encoders. Papers count a multiply-add as one FLOP",
            ["Encoder", "Pixels", "Parameters, M", "Multiply-adds per image, G"],
            encoders,
        ),
        Table(
            "Methods, in the last session",
            ["Method", "Shared values, M", "Values per class", "Multiply-adds per session, M"],
            methods,
        ),
    ]


def encoder_cost(module: Encoder) -> tuple[float, float]:
    """Returns the millions of parameters, and the billions of multiply-adds to embed an image."""
    variables, size = jax.eval_shape(module.initial, jax.random.key(0)), module.preprocessing.size
    embed = functools.partial(module.apply, method="embed")
    count = multiply_adds(embed, variables, np.zeros((1, size, size, 3), np.uint8))
    return _size(variables["params"]) / 1e6, count / 1e9


def multiply_adds(function: Callable[..., Any], *arguments: Any) -> int:
    """Returns how many the function's matrix products and convolutions take. Nothing is run."""

    def count(jaxpr: Any) -> int:
        total = 0
        for step in jaxpr.eqns:
            shapes, options = [getattr(v.aval, "shape", ()) for v in step.invars], step.params
            if step.primitive.name == "dot_general":
                summed = options["dimension_numbers"][0][0]
                total += step.outvars[0].aval.size * math.prod(shapes[0][i] for i in summed)
            elif step.primitive.name == "conv_general_dilated":
                filters = shapes[1][options["dimension_numbers"].rhs_spec[0]]
                total += step.outvars[0].aval.size * math.prod(shapes[1]) // filters
            inner = sum(map(count, core.jaxprs_in_params(options)))
            total += inner * options.get("length", 1)
        return total

    return count(jax.make_jaxpr(function)(*arguments).jaxpr)


def _method_cost(study: Study, name: str, method: Method) -> tuple[float, int, float]:
    split = study.run.data.split
    state = table.grow(study.fit(name, method), len(split.names))
    pool = stages.read(method, study.features, "pool")
    shots = jax.tree.map(lambda view: view[: split.ways * split.shots], pool)
    rows, labels = (
        split.base_classes + jnp.arange(split.ways),
        jnp.arange(split.ways).repeat(split.shots),
    )

    def add(state: table.State) -> table.State:
        return method.add(state, rows, method.summarise(state, shots, labels, split.ways))

    per_class = _size((state.statistics, state.weights)) // len(split.names)
    return _size(state.shared) / 1e6, per_class, multiply_adds(add, state) / 1e6


def _size(tree: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))
