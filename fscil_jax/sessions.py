"""The incremental sessions: a scan over sessions, vmapped over draws of the shots.

The result is always that of a plain loop over `Method.add` and `Method.score`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from fscil_jax import metrics, tracing
from fscil_jax.methods import table
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.metrics import Accuracies

_VALUES_AT_ONCE = 2**24  # Bounds the memory that draws take.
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
    queries: PyTree = method.query(start, features.test) if is_fixed else None
    seen = base_classes + ways * jnp.arange(sessions + 1)  # How many classes, in each session.

    def judge(predictions: Array, is_seen: Array, has_nan: Array, seen: Array) -> Accuracies:
        is_sound = ~has_nan & (is_seen == (jnp.arange(len(is_seen)) < seen)).all()
        found = metrics.accuracies(predictions, features.test_labels, base_classes, seen, ways)
        return jax.tree.map(lambda value: jnp.where(is_sound, value, jnp.nan), found)

    def evaluate(state: State, seen: Array) -> Accuracies:
        test = features.test
        scores = method.compare(state, queries) if is_fixed else method.score(state, test)
        scores = table.masked(state, scores)
        return judge(scores.argmax(-1), state.seen, jnp.isnan(scores).any(), seen)

    def session(state: State, inputs: tuple[Array, Array]) -> tuple[State, PyTree]:
        rows, shots = inputs
        state = _add(method, state, features.pool, rows, shots)
        return state, (state.weights, state.seen) if is_light else evaluate(state, rows[-1] + 1)

    def draw(shots: Shots) -> tuple[State, PyTree]:
        return (jax.lax.scan if is_fixed else _scan_or_loop)(session, start, (rows, shots))

    if is_light:
        predict, has_nan_query = _predictor(queries, base.weights), jnp.isnan(queries).any()

        def of_tables(tables: tuple[Array, Array]) -> Accuracies:
            weights, is_seen = tables
            has_nan = has_nan_query | jnp.isnan(weights).any((1, 2), where=is_seen[..., None])
            return jax.vmap(judge)(predict(weights), is_seen, has_nan, seen[1:])

        held = (
            sum(x.size for x in jax.tree.leaves(start.statistics)) + sessions * start.weights.size
        )
        most = max(1, _VALUES_AT_ONCE // held)
        last, later = _map_draws(draw, shots, most, functools.partial(jax.lax.map, of_tables))
    else:  # Its state may be large, so its draws take turns.
        last, later = _map_draws(draw, shots, 1, lambda accuracies: accuracies)
    first = jax.tree.map(lambda value: jnp.full((draws, 1), value), evaluate(start, seen[0]))
    return last, jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=1), first, later)


def _predictor(queries: Float[Array, "n d"], base: Float[Array, "c d"]) -> Callable[[Array], Array]:
    """Returns a function from each session's weights to each session's predictions."""
    of_base = queries @ base.T
    best_of_base = of_base.max(-1), of_base.argmax(-1)

    def predict(weights: Float[Array, "sessions rows d"]) -> Int[Array, "sessions n"]:
        sessions, rows, _ = weights.shape
        ways = (rows - len(base)) // sessions
        firsts = len(base) + ways * jnp.arange(sessions)
        is_seen = jnp.arange(rows)[None] < firsts[:, None] + ways

        def anew(given: tuple[Array, Array]) -> Array:
            return jnp.where(given[1][None], queries @ given[0].T, -jnp.inf).argmax(-1)

        def challenge(best: PyTree, given: tuple[Array, Array]) -> tuple[PyTree, Array]:
            scores, first = given
            winners = jnp.where(scores.max(0) > best[0], first + scores.argmax(0), best[1])
            return (jnp.maximum(scores.max(0), best[0]), winners), winners

        def once() -> Array:
            scores = (weights[-1, len(base) :] @ queries.T).reshape(sessions, ways, -1)
            return jax.lax.scan(challenge, best_of_base, (scores, firsts))[1]

        # Most methods never change a row that they have written, so one product per class will do.
        final = weights[-1].at[: len(base)].set(base)
        are_kept = (weights == final[None]).all(where=is_seen[..., None])
        return jax.lax.cond(are_kept, once, lambda: jax.lax.map(anew, (weights, is_seen)))

    return predict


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
    draw: Callable[[Shots], tuple[State, PyTree]],
    shots: Array,
    most: int,
    to_accuracies: Callable[[PyTree], Accuracies],
) -> tuple[State, Accuracies]:
    """Returns the first draw's state and every draw's accuracies, taking `most` draws at a time."""
    draws = len(shots)
    chunks = -(-draws // most)
    # Whole chunks only: a shorter last one would be compiled apart.
    shots = jnp.resize(shots, (chunks, -(-draws // chunks), *shots.shape[1:]))

    @jax.jit  # So that it is traced once, for its shapes and for the scan.
    def run_chunk(shots: Array) -> tuple[State, Accuracies]:
        states, outputs = jax.vmap(draw)(shots)
        return jax.tree.map(lambda by_draw: by_draw[0], states), to_accuracies(outputs)

    def chunk(kept: State, inputs: tuple[Array, Array]) -> tuple[State, Accuracies]:
        is_first, shots = inputs
        state, accuracies = run_chunk(shots)
        return jax.lax.cond(is_first, lambda: state, lambda: kept), accuracies

    empty = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), run_chunk.eval_shape(shots[0])[0])
    first, accuracies = jax.lax.scan(chunk, empty, (jnp.arange(chunks) == 0, shots))
    return first, jax.tree.map(lambda x: x.reshape(-1, x.shape[-1])[:draws], accuracies)
