"""`fit`, `add` and `remove`: each returns a new model, and changes none."""

import difflib
import functools
import os
import types
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from fscil_jax import hardware, progress, trainer
from fscil_jax.api import attention, encoders, features, inputs
from fscil_jax.api.inputs import Labelled
from fscil_jax.api.shapes import Takes
from fscil_jax.data.names import text
from fscil_jax.errors import require, require_choice
from fscil_jax.methods import KINDS, table
from fscil_jax.methods.method import Base, Method
from fscil_jax.methods.table import State
from fscil_jax.models.networks import NETWORKS
from fscil_jax.storage.knowledge_base import KnowledgeBase, require_model

_DEFAULT_ENCODER = "dinov2_small"


def fit(
    classes: Labelled,
    encoder: encoders.Choice = _DEFAULT_ENCODER,
    method: str | Method = "calibrated",
    weights: str | os.PathLike[str] = "",
    epochs: int = 30,
) -> KnowledgeBase:
    """Returns a model of `classes`: a folder of class folders, or images by class name.

    `encoder` is a pretrained network, whose `weights` may be in a local folder; another network,
    which is trained for `epochs`; or a model or its folder, whose encoders are reused. Feature
    vectors need no encoder, and keep one only if it is a model's.
    """
    if isinstance(method, str):
        require_choice("the method", method, KINDS)
        method = KINDS[method]()
    is_network = isinstance(encoder, str) and encoder in NETWORKS
    chosen, like, takes = {}, None, Takes(vectors=encoder == _DEFAULT_ENCODER)
    if not is_network:
        chosen = dict(encoders.of_model(encoder))
        like = features.view_shapes(chosen, method) if chosen else None
        width = sum(view.shape[1] for view in jax.tree.leaves(like))
        takes = Takes(images=bool(chosen), width=width or None)
    given = inputs.examples(classes, takes)
    if inputs.are_vectors(given.items):
        require(chosen or isinstance(method.views, str), "a method with several views needs images")
    elif is_network:
        chosen = dict(encoders.new(str(encoder), method, given, os.fspath(weights), epochs))
    embedded = features.extract(chosen, method, given.items, like)
    kept, hashes = _unseen(given.labels, embedded.hashes, [()] * len(given.names))
    labels, classifier = given.labels[kept], None
    if chosen and is_network:
        classifier = next(iter(chosen.values())).classifier(jax.tree.leaves(method.views)[0])
    # Generators rehearse the usual sessions of five classes and five shots.
    base = Base(_rows(embedded.features, kept), labels, len(given.names), 5, 5, classifier)
    train = functools.partial(trainer.train_unsaved, label="fitting", hardware=hardware.Hardware())
    with hardware.exact_products():
        state = jax.device_put(method.fit(jax.random.key(0), base, train))
    frozen, arrivals = types.MappingProxyType(chosen), (0,) * len(given.names)
    return KnowledgeBase(frozen, method, state, tuple(given.names), tuple(hashes), arrivals)


def add(model: KnowledgeBase, classes: Labelled) -> KnowledgeBase:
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
    slots = _rounded(len(rows))
    shots = jax.tree.map(_padded, _rows(embedded.features, kept))
    with hardware.exact_products():
        state = _add(model.method, state, _padded(rows), shots, _padded(given.labels[kept], slots))
    names = (*model.names, *new)
    return model._replace(
        state=state, names=names, image_hashes=tuple(hashes), arrivals=tuple(arrivals)
    )


def remove(model: KnowledgeBase, *names: str) -> KnowledgeBase:
    """Returns the model without these classes. No other class's weights change."""
    require_model(model)
    rows = {row_of(model, name) for name in names}
    require(len(rows) < len(model.classes), "a model must keep at least one class")
    return attention.kept_before_changing(model, rows)._replace(
        state=table.forget(model.state, jnp.array(sorted(rows), int)),
        names=tuple("" if row in rows else name for row, name in enumerate(model.names)),
        image_hashes=tuple(() if row in rows else h for row, h in enumerate(model.image_hashes)),
    )


def row_of(model: KnowledgeBase, name: str) -> int:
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
