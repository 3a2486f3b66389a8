"""The incremental sessions: a scan over sessions, vmapped over draws of the shots."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from fscil_jax import metrics
from fscil_jax.methods import table
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State

_SCORES_AT_ONCE = 2**22  # Bounds the memory that draws take.


class Features(NamedTuple):
    """What sessions read, in the views that the method names."""

    pool: PyTree  # The images that shots are taken from.
    test: PyTree
    test_labels: Int[Array, " n"]


def run_sessions(
    method: Method, base: State, features: Features, shots: Int[Array, "sessions ways shots"]
) -> tuple[State, metrics.Accuracies]:
    """Returns the last state, and the accuracies of every session, the base session first."""
    return _scan(method, base, features._replace(test=method.query(base, features.test)), shots)


def _scan(
    method: Method, base: State, features: Features, shots: Int[Array, "sessions ways shots"]
) -> tuple[State, metrics.Accuracies]:
    """Takes the test images as queries, which no session changes."""
    sessions, ways, per_class = shots.shape
    base_classes = len(base.weights)
    labels = jnp.arange(ways).repeat(per_class)

    def evaluate(state: State) -> metrics.Accuracies:
        predictions = table.compare(state, features.test).argmax(-1)
        seen = state.seen.sum()
        return metrics.accuracies(predictions, features.test_labels, base_classes, seen, ways)

    def session(state: State, inputs: tuple[Array, Array]) -> tuple[State, metrics.Accuracies]:
        rows, images = inputs
        new = jax.tree.map(lambda view: jnp.asarray(view)[images.ravel()], features.pool)
        state = method.add(state, rows, method.summarise(state, new, labels, ways))
        return state, evaluate(state)

    rows = base_classes + jnp.arange(sessions * ways).reshape(sessions, ways)
    last, later = jax.lax.scan(session, table.grow(base, base_classes + rows.size), (rows, shots))
    return last, jax.tree.map(jnp.append, evaluate(base), later)


def run_draws(
    method: Method, base: State, features: Features, shots: Int[Array, "draws sessions ways shots"]
) -> tuple[State, metrics.Accuracies]:
    """Returns the first draw's last state, and accuracies of shape [draws, sessions + 1]."""
    draws, sessions, ways, _ = shots.shape
    scores = len(features.test_labels) * (len(base.weights) + sessions * ways)
    # Whole chunks only: a shorter last one would be compiled apart.
    chunks = -(-draws // max(1, _SCORES_AT_ONCE // scores))
    shots = jnp.resize(shots, (chunks, -(-draws // chunks), *shots.shape[1:]))
    features = features._replace(test=method.query(base, features.test))
    run_chunk = jax.vmap(lambda shots: _scan(method, base, features, shots))

    def chunk(kept: State, inputs: tuple[Array, Array]) -> tuple[State, metrics.Accuracies]:
        is_first, shots = inputs
        states, accuracies = run_chunk(shots)
        rows = jax.tree.map(lambda a, b: jnp.where(is_first, a[0], b), states[1:], kept[1:])
        return State(kept.shared, *rows), accuracies

    empty = table.grow(base, len(base.weights) + sessions * ways)
    first, accuracies = jax.lax.scan(chunk, empty, (jnp.arange(chunks) == 0, shots))
    return first, jax.tree.map(lambda x: x.reshape(-1, sessions + 1)[:draws], accuracies)
