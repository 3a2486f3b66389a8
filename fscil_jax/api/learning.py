"""`fit`, `add` and `remove`: each returns a new model, and changes none."""

import difflib
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from fscil_jax import hardware, pipeline, progress
from fscil_jax.api import attention, encoders, features, inputs
from fscil_jax.api.inputs import Labelled
from fscil_jax.api.shapes import Takes
from fscil_jax.data.names import text
from fscil_jax.errors import require, require_choice
from fscil_jax.methods import KINDS, table
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.model import Model, require_model
from fscil_jax.models.encoder import Frozen

_DEFAULT_ENCODER = "dinov2_small"


def fit(
    classes: Labelled,
    encoder: encoders.Choice = _DEFAULT_ENCODER,
    method: str | Method = "calibrated",
    weights: str | os.PathLike[str] = "",
    epochs: int = 30,
) -> Model:
    """Returns a model of `classes`: a folder of class folders, or images by class name.

    `encoder` is a pretrained network, whose `weights` may be in a local folder; another network,
    which is trained for `epochs`; or a model or its folder, whose encoders are reused. Feature
    vectors need no encoder, and keep one only if it is a model's.
    """
    if isinstance(method, str):
        require_choice("the method", method, KINDS)
        method = KINDS[method]()
    is_network = encoders.is_network(encoder)
    chosen: Mapping[str, Frozen] = {}
    widths: tuple[int, ...] = ()
    takes = Takes(vectors=encoder == _DEFAULT_ENCODER)
    if not is_network:
        chosen = encoders.of_model(encoder)
        widths = features.view_widths(chosen, method) if chosen else ()
        takes = Takes(images=bool(chosen), width=sum(widths) or None)
    given = inputs.examples(classes, takes)
    if inputs.are_vectors(given.items):
        require(chosen or isinstance(method.views, str), "a method with several views needs images")
    elif is_network:
        chosen = encoders.new(str(encoder), method, given, os.fspath(weights), epochs)
    embedded = features.extract(chosen, method, given.items, widths)
    kept, hashes = _unseen(given.labels, embedded.hashes, [()] * len(given.names))
    views = _rows(embedded.features, kept)
    # Generators rehearse the usual sessions of five classes and five shots.
    base = pipeline.base_session(method, chosen, views, given.labels[kept], ways=5, shots=5)
    return Model(
        encoders=chosen,
        method=method,
        state=pipeline.fit_method(method, base, seed=0),
        widths=pipeline.widths(views),
        names=tuple(given.names),
        image_hashes=tuple(hashes),
        arrivals=(0,) * len(given.names),
    )


def add(model: Model, classes: Labelled) -> Model:
    """Returns the model with new classes added and known ones refined, in one session.

    An image that a class has already learned from is not counted again.
    """
    given = inputs.examples(classes, inputs.taken_by(model), set(model.classes))
    embedded = features.for_model(model, given.items)
    row_of = {name: row for row, name in enumerate(model.names)}
    new = [name for name in given.names if name not in row_of]
    row_of |= {name: row for row, name in enumerate(new, start=len(model.names))}
    rows = [row_of[name] for name in given.names]
    hashes, arrivals = [*model.image_hashes, *[()] * len(new)], [*model.arrivals, *[0] * len(new)]
    kept, after = _unseen(given.labels, embedded.hashes, [hashes[row] for row in rows])
    if not len(kept):
        return model
    session = max(model.arrivals) + 1
    for row, known in zip(rows, after, strict=True):
        if known != hashes[row]:
            hashes[row], arrivals[row] = known, session
    if refined := {row for row in rows if row < len(model.names) and arrivals[row] == session}:
        model = attention.kept_before_changing(model, refined)

    # Sizes are rounded up to powers of two, so that few shapes are ever compiled.
    state = model.state
    if len(hashes) > len(state.weights):
        state = table.grow(state, _rounded(len(hashes)))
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


def remove(model: Model, *names: str) -> Model:
    """Returns the model without these classes. No other class's weights change."""
    require_model(model)
    rows = {row_of(model, name) for name in names}
    require(len(rows) < len(model.classes), "a model must keep at least one class")
    require(
        model.method.can_forget,
        f"{type(model.method).__name__} cannot remove a class, since all its weights depend on "
        "every image; fit a new model without that class",
    )
    return attention.kept_before_changing(model, rows)._replace(
        state=table.forget(model.state, jnp.array(sorted(rows), int)),
        names=tuple("" if row in rows else name for row, name in enumerate(model.names)),
        image_hashes=tuple(() if row in rows else h for row, h in enumerate(model.image_hashes)),
    )


def row_of(model: Model, name: str) -> int:
    """Returns a class's row in the table."""
    require_model(model)
    name = text(str(name))
    if not name or name not in model.names:
        close = difflib.get_close_matches(name, model.classes, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        require(False, f"the model has no class {name!r}{hint}")
    return model.names.index(name)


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


def _rounded(count: int) -> int:
    return max(8, 1 << (count - 1).bit_length())


def _padded(values: Any, fill: int = 0) -> np.ndarray:
    values = np.asarray(values)
    widths = [(0, _rounded(len(values)) - len(values))] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values, widths, constant_values=fill)
