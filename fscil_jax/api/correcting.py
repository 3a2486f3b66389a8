"""Corrections to a model that keeps its photos' vectors. Each returns a new model."""

import collections
import functools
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

    A file's content comes first. A folder stands for the photos in it, and for those that were
    in it when they were added.
    """
    album = albums.of(model, "forget a photo")
    is_list = isinstance(images, Iterable) and not isinstance(images, str | bytes)
    is_list = is_list and not any(hasattr(images, name) for name in ("__array__", "read"))
    parts: list[Any] = list(images) if is_list else [images]  # type: ignore[arg-type]
    recorded, keys, unknown = _by_path(album), set(), []
    for number, part in enumerate(parts):
        items, name = inputs.listed(part, inputs.taken_by(model), is_list), f"image {number}"
        found = {key for key in features.hashes_of(model, items) if key in album.photos}
        if isinstance(part, str | os.PathLike) and not (found and expanded(part).is_file()):
            require(name := os.fspath(part), "a path is empty")
            found |= {key for path in _spellings(name) for key in recorded.get(path, ())}
        keys |= found
        unknown += [] if found else [name]
    require(parts, "there are no images")
    require(not unknown, f"the model has no photo like or from {listing.some(unknown)}")
    edits = dict.fromkeys(sorted(keys))
    return albums.without_empty_classes(model, album.edited(f"forget of {len(keys)} images", edits))


def relink(model: Model, images: Inputs) -> Model:
    """Returns the model with new paths for those of its photos that are among these files."""
    album, items = albums.of(model, "record paths"), inputs.listed(images, inputs.taken_by(model))
    paths = [os.path.abspath(item) for item in items if isinstance(item, str)]  # noqa: PTH100
    found = dict(zip(features.hashes_of(model, paths), paths, strict=True))
    known = {key: album.photos[key] for key in found if key in album.photos}
    require(known, "the model has none of these photos")
    edits = {
        k: photo._replace(path=found[k]) for k, photo in known.items() if photo.path != found[k]
    }
    summary = f"relink of {len(edits)} images"
    return model._replace(album=album.edited(summary, edits)) if edits else model


def rename(model: Model, old: str, new: str, merge: bool = False) -> Model:
    """Returns the model with a class renamed. With `merge`, `new` may be another of its classes."""
    album, row = albums.of(model, "rename a class"), row_of(model, old)
    require(isinstance(new, str) and new.strip(), f"a class's name must be text, not {new!r}")
    new = names.text(new if merge else new.strip())
    old, others = model.names[row], {*model.names} - {model.names[row]}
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
    """Returns the photos that were at or below each path, with or without its folders' links."""
    found, real = collections.defaultdict(list), functools.cache(os.path.realpath)
    for key, photo in album.photos.items():
        folder, name = os.path.split(photo.path)
        for path in {photo.path, os.path.join(real(folder), name)} if name else ():  # noqa: PTH118
            found[path].append(key)
            while path != (path := os.path.dirname(path)):  # noqa: PTH120
                found[path].append(key)
    return found


def _spellings(path: str) -> set[str]:
    return {str(expanded(path).resolve()), os.path.abspath(expanded(path))}  # noqa: PTH100
