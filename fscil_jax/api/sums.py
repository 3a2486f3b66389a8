"""Models that keep only each class's sums, as in FSCIL's rules: what `fit` learned stays fixed."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from fscil_jax import hardware, pipeline, progress
from fscil_jax.api import attention
from fscil_jax.api.features import Extracted
from fscil_jax.api.inputs import Examples
from fscil_jax.errors import require
from fscil_jax.methods import table
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.model import Model
from fscil_jax.models.encoder import Frozen


def fit(
    encoders: Mapping[str, Frozen], method: Method, given: Examples, embedded: Extracted
) -> Model:
    """Returns the model whose base classes these are."""
    kept, hashes = _unseen(given.labels, embedded.hashes, [()] * len(given.names))
    views = _rows(embedded.features, kept)
    # Generators rehearse the usual sessions of five classes and five shots.
    base = pipeline.base_session(method, encoders, views, given.labels[kept], ways=5, shots=5)
    return Model(
        encoders=encoders,
        method=method,
        state=pipeline.fit_method(method, base, seed=0),
        widths=pipeline.widths(views),
        names=tuple(given.names),
        image_hashes=tuple(hashes),
        arrivals=(0,) * len(given.names),
        base_rows=len(given.names),
    )


def add(model: Model, given: Examples, embedded: Extracted) -> Model:
    """Returns the model after one more session."""
    row_of = {name: row for row, name in enumerate(model.names)}
    new = [name for name in given.names if name not in row_of]
    row_of |= {name: row for row, name in enumerate(new, start=len(model.names))}
    rows = [row_of[name] for name in given.names]
    hashes, arrivals = [*model.image_hashes, *[()] * len(new)], [*model.arrivals, *[0] * len(new)]
    kept, after = _unseen(given.labels, embedded.hashes, [hashes[row] for row in rows])
    if not len(kept):
        return model
    elsewhere = {digest for digests in model.image_hashes for digest in digests}
    if twice := sum(embedded.hashes[i] in elsewhere for i in kept):
        progress.log.warning(
            "%d of these images stay in another class too: a model of sums cannot move them", twice
        )
    session = max(model.arrivals) + 1
    for row, known in zip(rows, after, strict=True):
        if known != hashes[row]:
            hashes[row], arrivals[row] = known, session
    if refined := {row for row in rows if row < len(model.names) and arrivals[row] == session}:
        model = attention.kept_before_changing(model, refined)

    # Sizes are rounded up, so that few shapes are ever compiled.
    state = model.state
    if len(hashes) > len(state.weights):
        state = table.grow(state, table.rounded(len(hashes)))
    learning, labels = np.unique(given.labels[kept], return_inverse=True)
    written, shots = np.array(rows)[learning], _rows(embedded.features, kept)
    if type(model.method).add is Method.add:  # Another `add` might learn from the padding.
        written, shots = _padded(written), jax.tree.map(_padded, shots)
        labels = _padded(labels, fill=len(written))
    with hardware.exact_products():
        state = _add(model.method, state, written, shots, labels)
    problem = 'add must raise statistics["count"] in the rows that it adds'
    require(np.asarray(state.seen)[rows].all(), f"{type(model.method).__name__}.{problem}")
    names = (*model.names, *new)
    return model._replace(
        state=state, names=names, image_hashes=tuple(hashes), arrivals=tuple(arrivals)
    )


def remove(model: Model, rows: set[int]) -> Model:
    """Returns the model without these rows' classes. No other class's weights change."""
    require(
        model.method.can_forget,
        f"{type(model.method).__name__} cannot remove a class, since all its weights depend on "
        "every image; fit a new model without that class",
    )
    model = attention.kept_before_changing(model, rows)
    names = ["" if row in rows else name for row, name in enumerate(model.names)]
    kept = [row for row, name in enumerate(names) if name or row < model.base_rows]
    moved = {old: new for new, old in enumerate(kept)}
    state = table.forget(model.state, jnp.array(sorted(rows), int))
    packed = table.map_rows(lambda column: column[np.array(kept)], state)
    return model._replace(
        state=table.grow(packed, table.rounded(len(kept))),
        names=tuple(names[row] for row in kept),
        image_hashes=tuple(model.image_hashes[row] if names[row] else () for row in kept),
        arrivals=tuple(model.arrivals[row] for row in kept),
        lenders=tuple(
            (moved[row], tuple((moved[lender], x) for lender, x in shares if lender in moved))
            for row, shares in model.lenders
        ),
    )


@functools.partial(jax.jit, static_argnums=0)
def _add(method: Method, state: State, rows: Array, shots: PyTree, labels: Array) -> State:
    return method.add(state, rows, method.summarise(state, shots, labels, len(rows)))


def _unseen(
    labels: np.ndarray, hashes: Sequence[str], known: Sequence[tuple[str, ...]]
) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Returns the positions of the images that are new to their class, and each class's hashes."""
    seen, kept = [dict.fromkeys(before) for before in known], []
    for position, (label, digest) in enumerate(zip(labels.tolist(), hashes, strict=True)):
        if digest not in seen[label]:
            seen[label][digest] = None
            kept.append(position)
    if repeats := len(labels) - len(kept):
        progress.log.info(
            "skipped %d of %d images: their class already has them", repeats, len(labels)
        )
    return np.array(kept, np.int64), [tuple(digests) for digests in seen]


def _rows(views: PyTree, kept: np.ndarray) -> PyTree:
    return jax.tree.map(lambda view: view[kept], views)


def _padded(values: Any, fill: int = 0) -> np.ndarray:
    values = np.asarray(values)
    widths = [(0, table.rounded(len(values)) - len(values))] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values, widths, constant_values=fill)
