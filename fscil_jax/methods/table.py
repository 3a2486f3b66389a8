"""The class table: a fixed number of rows, of which those with images are seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

# Sums over each class's images, one row per class: always "count", by default also "total".
Statistics = dict[str, PyTree]


class State(NamedTuple):
    """All that a method knows."""

    shared: dict[str, Any]  # All that is not per class. The default `add` never changes it.
    statistics: Statistics
    weights: Float[Array, "c d"]

    @property
    def seen(self) -> Bool[Array, " c"]:
        return self.statistics["count"] > 0


def summarise(features: PyTree, labels: Int[Array, " n"], classes: int) -> Statistics:
    """Returns each class's count and sum. Labels outside [0, classes) are padding."""
    return {
        "count": jax.ops.segment_sum(jnp.ones(len(labels)), labels, classes),
        "total": jax.tree.map(lambda view: jax.ops.segment_sum(view, labels, classes), features),
    }


def added(statistics: Statistics, rows: Int[Array, " new"], more: Statistics) -> Statistics:
    """Returns the sums with `more` added to `rows`. A row that is out of range is dropped."""
    return jax.tree.map(lambda sums, new: sums.at[rows].add(new), statistics, more)


def prototypes(statistics: Statistics) -> PyTree:
    """Returns the class means (BiAG's Equation 2), and zeros for classes without images."""
    counts = jnp.maximum(statistics["count"], 1)[:, None]
    return jax.tree.map(lambda total: total / counts, statistics["total"])


def compare(state: State, queries: Float[Array, "n d"]) -> Float[Array, "n c"]:
    """Returns each query's product with each weight, and minus infinity for unseen rows."""
    return masked(state, queries @ state.weights.T)


def masked(state: State, scores: Float[Array, "n c"]) -> Float[Array, "n c"]:
    """Returns the scores, with minus infinity for unseen rows."""
    return jnp.where(state.seen[None], scores, -jnp.inf)


def map_rows(function: Callable[[Array], Array], state: State) -> State:
    """Returns the state with `function` applied to every array that has one row per class."""
    return State(state.shared, *jax.tree.map(function, (state.statistics, state.weights)))


def grow(state: State, capacity: int) -> State:
    """Returns the state with unseen rows appended. A jitted step compiles once per capacity."""

    def pad(rows: Array) -> Array:
        return jnp.pad(rows, [(0, capacity - len(rows))] + [(0, 0)] * (rows.ndim - 1))

    return map_rows(pad, state)


def rounded(count: int, least: int = 8) -> int:
    """Returns a capacity for `count` rows: a power of two, or for many rows a quarter step."""
    step = max(least, 1 << (count - 1).bit_length())
    step //= 8 if count > 4096 else 1
    return -(-count // step) * step


def forget(state: State, rows: Int[Array, " n"]) -> State:
    """Returns the state with `rows` zeroed, and so unseen."""
    return map_rows(lambda column: column.at[rows].set(0), state)
