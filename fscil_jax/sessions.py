"""The incremental sessions: a scan over sessions, vmapped over draws of the shots.

The result is always that of a plain loop over `Method.add` and `Method.score`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from fscil_jax import metrics, tracing
from fscil_jax.methods import table
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.metrics import Accuracies

_SCORES_AT_ONCE = 2**22  # Bounds the memory that draws take.
Shots = Int[Array, "sessions ways shots"]  # Positions in the pool.


class Features(NamedTuple):
    """What sessions read, in the views that the method names."""

    pool: PyTree  # The images that shots are taken from.
    test: PyTree
    test_labels: Int[Array, " n"]


def run_sessions(
    method: Method, base: State, features: Features, shots: Shots
) -> tuple[State, Accuracies]:
    """Returns the last state, and the accuracies of every session, the base session first."""
    last, accuracies = run_draws(method, base, features, shots[None])
    return last, jax.tree.map(lambda by_draw: by_draw[0], accuracies)


def run_draws(
    method: Method, base: State, features: Features, shots: Int[Array, "draws sessions ways shots"]
) -> tuple[State, Accuracies]:
    """Returns the first draw's last state, and accuracies of shape [draws, sessions + 1].

    A session's accuracies are NaN if a score is, or if its state has not seen the right classes.
    """
    draws, sessions, ways, _ = shots.shape
    base_classes = len(base.weights)
    start = table.grow(base, base_classes + sessions * ways)
    rows = base_classes + jnp.arange(sessions * ways).reshape(sessions, ways)
    is_fixed, is_light = shortcuts(method, start, features, rows[0], shots[0, 0])
    queries = method.query(start, features.test) if is_fixed else None
    has_nan_query = is_light and jnp.isnan(jnp.asarray(queries)).any()

    def evaluate(state: State, seen: Array | int) -> Accuracies:
        if queries is None:
            scores = table.masked(state, method.score(state, features.test))
        else:
            scores = table.masked(state, method.compare(state, queries))
        if is_light:  # A product's two factors are far quicker to check than the product.
            has_nan = has_nan_query | jnp.isnan(state.weights).any(where=state.seen[:, None])
        else:
            has_nan = jnp.isnan(scores).any()
        is_sound = ~has_nan & (state.seen == (jnp.arange(len(state.seen)) < seen)).all()
        predictions = scores.argmax(-1)
        found = metrics.accuracies(predictions, features.test_labels, base_classes, seen, ways)
        return jax.tree.map(lambda value: jnp.where(is_sound, value, jnp.nan), found)

    def session(state: State, inputs: tuple[Array, Array]) -> tuple[State, Accuracies]:
        rows, shots = inputs
        state = _add(method, state, features.pool, rows, shots)
        return state, evaluate(state, seen=rows[-1] + 1)

    def draw(shots: Shots) -> tuple[State, Accuracies]:
        return (jax.lax.scan if is_fixed else _scan_or_loop)(session, start, (rows, shots))

    # A method that changes more than its table may have a large state, so its draws take turns.
    most = _SCORES_AT_ONCE // (len(features.test_labels) * len(start.weights)) if is_light else 1
    last, later = _map_draws(draw, shots, max(1, most))
    first = jax.tree.map(lambda value: jnp.full((draws, 1), value), evaluate(start, base_classes))
    return last, jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=1), first, later)


class Shortcuts(NamedTuple):
    """What may be left out of a plain loop over a method's `add` and `score`."""

    is_fixed: bool  # No session changes a query, so the test images' are computed once.
    is_light: bool  # Beyond that, `add` leaves `shared` alone, and `compare` is a plain product.


def shortcuts(
    method: Method,
    state: State,
    features: Features,
    rows: Int[Array, " ways"],
    shots: Int[Array, "ways shots"],
) -> Shortcuts:
    """Returns the shortcuts that change no result.

    Queries are fixed if the scores after an `add` are those of the queries from before it, and the
    state keeps its shapes. The traces of the two computations tell.
    """
    if type(method).score is not Method.score:
        return Shortcuts(False, False)

    def pairs(state: State, features: Features, rows: Array, shots: Array) -> PyTree:
        after, early = _add(method, state, features.pool, rows, shots), None
        if _layout(after) == _layout(state):
            early = method.compare(after, method.query(state, features.test))
        return (method.score(after, features.test), early), (after.shared, state.shared)

    scores, shared = tracing.output_hashes(pairs, state, features, rows, shots)
    is_fixed, is_product = scores[0] == scores[1], type(method).compare is Method.compare
    return Shortcuts(is_fixed, is_fixed and is_product and shared[0] == shared[1])


def _layout(tree: PyTree) -> PyTree:
    return jax.tree.structure(tree), [
        (jnp.shape(x), jnp.result_type(x)) for x in jax.tree.leaves(tree)
    ]


def _add(method: Method, state: State, pool: PyTree, rows: Array, shots: Array) -> State:
    ways, per_class = shots.shape
    new = jax.tree.map(lambda view: jnp.asarray(view)[shots.ravel()], pool)
    labels = jnp.arange(ways).repeat(per_class)
    return method.add(state, rows, method.summarise(state, new, labels, ways))


def _scan_or_loop(
    session: Callable[[State, PyTree], tuple[State, Accuracies]], state: State, inputs: PyTree
) -> tuple[State, Accuracies]:
    """A state that grows, such as a memory of shots, cannot be scanned, and is looped over."""

    by_session = list(zip(*inputs, strict=True))
    before, after = jax.eval_shape(lambda: (state, session(state, by_session[0])[0]))
    if _layout(before) == _layout(after):
        return jax.lax.scan(session, state, inputs)
    log = []
    for given in by_session:
        state, accuracies = session(state, given)
        log.append(accuracies)
    return state, jax.tree.map(lambda *values: jnp.stack(values), *log)


def _map_draws(
    draw: Callable[[Shots], tuple[State, Accuracies]], shots: Array, most: int
) -> tuple[State, Accuracies]:
    """Returns the first draw's state and every draw's accuracies, taking `most` draws at a time."""
    draws = len(shots)
    chunks = -(-draws // most)
    # Whole chunks only: a shorter last one would be compiled apart.
    shots = jnp.resize(shots, (chunks, -(-draws // chunks), *shots.shape[1:]))

    @jax.jit  # So that it is traced once, for its shapes and for the scan.
    def run_chunk(shots: Array) -> tuple[State, Accuracies]:
        states, accuracies = jax.vmap(draw)(shots)
        return jax.tree.map(lambda by_draw: by_draw[0], states), accuracies

    def chunk(kept: State, inputs: tuple[Array, Array]) -> tuple[State, Accuracies]:
        is_first, shots = inputs
        state, accuracies = run_chunk(shots)
        return jax.lax.cond(is_first, lambda: state, lambda: kept), accuracies

    empty = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), run_chunk.eval_shape(shots[0])[0])
    first, accuracies = jax.lax.scan(chunk, empty, (jnp.arange(chunks) == 0, shots))
    return first, jax.tree.map(lambda x: x.reshape(-1, x.shape[-1])[:draws], accuracies)
