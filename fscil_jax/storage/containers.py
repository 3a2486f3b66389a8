"""A method's state as the dictionaries and lists that a checkpoint holds, and back.

Tuples, named tuples such as Optax's states, dictionaries by number, PRNG keys and empty arrays each
become a dictionary with one key, which starts with "@" and says what they were.
"""

import collections
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from fscil_jax.errors import require


def to_plain(node: Any) -> Any:
    """Returns the same arrays, in lists and in dictionaries whose keys are text."""
    cls = type(node)
    if isinstance(node, Mapping):
        items = {str(key): to_plain(item) for key, item in node.items()}
        if all(isinstance(key, str) for key in node):
            return items
        is_numbered = all(isinstance(key, numbers.Integral) for key in node)
        require(
            is_numbered,
            "a state cannot be saved unless each dictionary's keys are text or integers",
        )
        return {"@numbered": items}
    if isinstance(node, list):
        return [to_plain(item) for item in node]
    if isinstance(node, tuple):
        kind = [cls.__module__, cls.__name__, *cls._fields] if hasattr(cls, "_fields") else []
        return {" ".join(["@tuple", *kind]): to_plain(list(node))}
    require(
        node is None or jax.tree_util.all_leaves([node]),
        f"a state cannot be saved with a {cls.__name__} in it; use a dictionary or a named tuple",
    )
    if jax.dtypes.issubdtype(getattr(node, "dtype", float), jax.dtypes.prng_key):
        return {f"@key {jax.random.key_impl(node)}": jax.random.key_data(node)}
    if getattr(node, "size", 1) == 0:
        return {f"@empty {node.dtype}": np.array(node.shape)}
    return node


def from_plain(node: Any, scope: Mapping[str, Any]) -> Any:
    """The inverse of `to_plain`. It imports nothing, and calls no class but a named tuple's.

    That class is looked for in its module, then in `scope`. Failing both, one is made up.
    """
    if isinstance(node, list):
        return [from_plain(item, scope) for item in node]
    if not isinstance(node, dict):
        return node
    items = {key: from_plain(item, scope) for key, item in node.items()}
    if len(items) != 1:
        return items
    ((tag, value),) = items.items()
    match tag.split(" "):
        case ["@numbered"]:
            return {int(key): item for key, item in value.items()}
        case ["@key", kind]:
            return jax.random.wrap_key_data(value, impl=kind)
        case ["@empty", dtype]:
            return np.zeros(value, dtype)
        case ["@tuple"]:
            return tuple(value)
        case ["@tuple", module, name, *fields]:
            found: list[Any] = [getattr(sys.modules.get(module), name, None), scope.get(name)]
            fitting = [c for c in found if getattr(c, "_fields", None) == tuple(fields)]
            cls: Any = fitting[0] if fitting else collections.namedtuple(name, fields)
            return cls._make(value)
    return items
