"""Keeps some of an encoder's variables as they are while the others train.

A variable is named by its path, such as "network/stem/kernel", "projection/bias" or "classifier".
"""

import contextlib
import fnmatch
import re
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from fscil_jax.models.layers import ConvNorm

Trains = Callable[[str], bool]  # From a variable's name.
# A ViT's blocks share each array, with one row per block. Each row gets a name of its own.
_STACKED = re.compile(r"network/blocks/((qkv|mix|widen|narrow|attention_norm|mlp_norm)/\w+)")


def matches(name: str, pattern: str) -> bool:
    """Returns whether a shell pattern names the variable, or a layer that holds it."""
    return any(fnmatch.fnmatchcase(name, pattern.rstrip("/") + end) for end in ("", "/*"))


def names(tree: PyTree) -> list[str]:
    """Returns the name of every variable in one collection, such as "params"."""
    return [name for leaf in jax.tree.leaves_with_path(tree) for name in _names(*leaf)]


def select(trains: Trains, if_trained: PyTree, if_frozen: PyTree) -> PyTree:
    """Returns one collection, with each variable taken from the one or the other."""

    def one(path: Any, trained: jax.Array, frozen: jax.Array) -> jax.Array:
        mask = np.array([trains(name) for name in _names(path, trained)])
        if mask.all() or not mask.any():  # XLA then drops the work on the other one.
            return trained if mask.all() else frozen
        return jnp.where(mask.reshape(-1, *[1] * (trained.ndim - 1)), trained, frozen)

    return jax.tree.map_with_path(one, if_trained, if_frozen)


def stored_statistics(trains: Trains) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which a frozen `ConvNorm` normalises as it does after training."""

    def intercept(call: Any, arguments: Any, options: Any, context: Any) -> Any:
        layer = context.module
        is_norm = isinstance(layer, ConvNorm) and context.method_name == "__call__"
        if is_norm and not trains("/".join((*layer.path, "mean"))):
            return call(arguments[0], train=False)
        return call(*arguments, **options)

    return nn.intercept_methods(intercept)


def _names(path: Any, variable: Any) -> list[str]:
    name = jax.tree_util.keystr(path, simple=True, separator="/")
    if stacked := _STACKED.fullmatch(name):
        return [f"network/block{i + 1}/{stacked[1]}" for i in range(variable.shape[0])]
    return [name]
