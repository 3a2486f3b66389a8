"""A new model from the photos of an existing one."""

import dataclasses
import os

import numpy as np

from fscil_jax.api import albums, features, sums
from fscil_jax.api.features import Extracted
from fscil_jax.api.inputs import Examples
from fscil_jax.data import listing
from fscil_jax.errors import require
from fscil_jax.methods.method import Method
from fscil_jax.model import Model
from fscil_jax.storage import knowledge_base

_ACTION = "fit from this model"


def model_in(source: object) -> Model | None:
    """Returns the model that `source` is, or is the folder of."""
    if isinstance(source, str | os.PathLike) and knowledge_base.is_model(source):
        return knowledge_base.load(source)
    return source if isinstance(source, Model) else None


def from_vectors(model: Model, method: Method, keeps_vectors: bool) -> Model:
    """Returns a model of the same vectors, which needs no photo."""
    album = albums.of(model, _ACTION)._replace(history=())
    require(isinstance(method.views, str), "a method with several views needs images")
    method = dataclasses.replace(method, view=model.method.view)
    encoders = {name: e._replace(classifier_is_stale=True) for name, e in model.encoders.items()}
    if keeps_vectors:
        return albums.derived(encoders, method, album)
    keys = [key for hashes in model.image_hashes for key in hashes]
    labels = np.repeat(range(len(model.names)), [*map(len, model.image_hashes)]).astype(np.int32)
    embedded = Extracted(np.stack([album.photos[key].vector for key in keys]), keys, {})
    return sums.fit(encoders, method, Examples(list(model.names), keys, labels), embedded)


def paths_by_class(model: Model) -> dict[str, list[str]]:
    """Returns the recorded paths that still hold their photos, and names the others."""
    photos = albums.of(model, _ACTION).photos
    keys = [key for hashes in model.image_hashes for key in hashes]
    now = features.hashes_of(model, [photos[key].path for key in keys])
    classes: dict[str, list[str]] = {}
    lost = []
    for key, found in zip(keys, now, strict=True):
        label, path, *_ = photos[key]
        if found == key:
            classes.setdefault(label, []).append(path)
        else:
            why = "now another picture" if found else "gone" if path else "no path"
            lost.append(f"{path or f'an image of {label!r}'} ({why})")
    require(classes, f"none of the model's photos can be read again: {listing.some(lost)}")
    for entry in lost:
        albums.warn("left out", [entry])
    albums.warn("left out, as no image is left in them", sorted({*model.classes} - {*classes}))
    return classes
