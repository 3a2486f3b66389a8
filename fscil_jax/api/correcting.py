"""Corrections to a model that keeps its photos' vectors. Each returns a new model."""

import collections
import os
from collections.abc import Iterable
from typing import Any

from fscil_jax.album import Album
from fscil_jax.api import albums, features, inputs
from fscil_jax.api.inputs import Inputs
from fscil_jax.api.learning import row_of
from fscil_jax.data import listing, names
from fscil_jax.errors import require
from fscil_jax.model import Model
from fscil_jax.paths import expanded


def forget(model: Model, images: Inputs) -> Model:
    """Returns the model without these photos, which are found by content or by recorded path.

    A folder stands for the photos in it, and for those that were in it when they were added.
    """
    album = albums.of(model, "forget a photo")
    is_list = isinstance(images, Iterable) and not isinstance(images, str | bytes)
    is_list = is_list and not any(hasattr(images, name) for name in ("__array__", "read"))
    parts: list[Any] = list(images) if is_list else [images]  # type: ignore[arg-type]
    recorded, keys, unknown = _by_path(album), set(), []
    for number, part in enumerate(parts):
        items, name = inputs.listed(part, inputs.taken_by(model), is_list), f"image {number}"
        found = {key for key in features.hashes_of(model, items) if key in album.photos}
        if isinstance(part, str | os.PathLike):
            name = os.fspath(part)
            found |= {key for path in _spellings(name) for key in recorded.get(path, ())}
        keys |= found
        unknown += [] if found else [name]
    require(parts, "there are no images")
    require(not unknown, f"the model has no photo like or from {listing.some(unknown)}")
    edits = dict.fromkeys(sorted(keys))
    return albums.without_empty_classes(model, album.edited(f"forget of {len(keys)} images", edits))


def rename(model: Model, old: str, new: str, merge: bool = False) -> Model:
    """Returns the model with a class renamed. With `merge`, `new` may be another of its classes."""
    album, row, new = albums.of(model, "rename a class"), row_of(model, old), names.text(str(new))
    old, others = model.names[row], {*model.names} - {model.names[row]}
    require(new.strip(), "a class's name must not be empty")
    if new == old:
        return model
    require(
        merge or new not in others, f"the model has a class {new!r}; to join the two, use --merge"
    )
    if merge:
        row_of(model, new)  # A slip in that name must not turn a merge into a renaming.
    names.require_distinct([new], others)
    edits = {key: album.photos[key]._replace(label=new) for key in model.image_hashes[row]}
    summary = f"merge of {old} into {new}" if merge else f"rename of {old} to {new}"
    return albums.derived(model.encoders, model.method, album.edited(summary, edits))


def undo(model: Model) -> Model:
    """Returns the model before its last change. The last ten changes can be undone."""
    album = albums.of(model, "undo")
    require(album.history, "there is no change to undo")
    return albums.derived(model.encoders, model.method, album.undone())


def purge(model: Model, paths: bool = False) -> Model:
    """Returns the same classifier without its history. `paths` erases the photos' paths too."""
    photos = albums.of(model, "erase its history").photos
    if paths:
        photos = {key: photo._replace(path="") for key, photo in photos.items()}
    return model._replace(album=Album(photos))


def _by_path(album: Album) -> dict[str, list[str]]:
    """Returns the photos that were at or below each path."""
    found = collections.defaultdict(list)
    for key, photo in album.photos.items():
        path = photo.path
        while path:
            found[path].append(key)
            parent = os.path.dirname(path)  # noqa: PTH120
            path = "" if parent == path else parent
    return found


def _spellings(path: str) -> set[str]:
    return {str(expanded(path).resolve()), os.path.abspath(expanded(path))}  # noqa: PTH100
