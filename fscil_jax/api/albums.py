"""Models that keep a vector per photo: each change edits the album, and fits all of it again."""

import collections
import os
from collections.abc import Mapping

import jax

from fscil_jax import hardware, progress
from fscil_jax.album import Album, Photo, confidence, fitting
from fscil_jax.api.features import Extracted
from fscil_jax.api.inputs import Examples
from fscil_jax.data import listing
from fscil_jax.errors import UserError, printable, require
from fscil_jax.methods import table
from fscil_jax.methods.method import Method
from fscil_jax.model import Model, classes_of, require_model
from fscil_jax.models.encoder import Frozen

TOO_FEW = (
    "the model has too few photos to measure its confidence; that takes two classes, "
    f"{confidence.LEAST_PHOTOS} photos that its encoder tells apart, and two or more in half of "
    "the classes"
)


def of(model: Model, action: str) -> Album:
    """Returns the model's album, or says why the model cannot do `action`."""
    require_model(model)
    if model.album is None:
        raise UserError(
            f"cannot {action}: this model keeps only each class's sums, and no vector per photo; "
            "fit a new model from the photos"
        )
    return model.album


def rows_of(encoders: Mapping[str, Frozen], album: Album) -> fitting.Rows:
    """Returns the album's arrays."""
    modules = [encoder.module for encoder in encoders.values()]
    is_pretrained = any(m.config.repository and not m.settings.stages for m in modules)
    return fitting.rows_of(album, is_pretrained)


def derived(encoders: Mapping[str, Frozen], method: Method, album: Album) -> Model:
    """Returns the model of an album."""
    require(album.photos, "a model must keep at least one class")
    rows = rows_of(encoders, album)
    with hardware.exact_products():
        state, sureness = fitting.state_of(method, rows), fitting.confidence_of(method, rows)
    used = table.map_rows(lambda column: column[: len(rows.sizes)], jax.device_get(state))
    state, widths = jax.device_put(used), (rows.vectors.shape[1],)
    return Model(
        encoders, method, state, widths, album=album, confidence=sureness, **classes_of(album)
    )


def photos_of(given: Examples, embedded: Extracted, session: int) -> dict[str, Photo]:
    """Returns the photos by hash. One that is given under two classes is named and left out."""
    copies = collections.defaultdict(list)
    for i, key in enumerate(embedded.hashes):
        copies[key].append(i)
    photos, disputed = {}, []
    for key, positions in copies.items():
        labels = sorted({given.names[given.labels[i]] for i in positions})
        paths = [os.path.abspath(x) for i in positions if isinstance(x := given.items[i], str)]  # noqa: PTH100
        if labels[1:]:
            files = " = ".join(_name(given.items[i], i) for i in positions)
            disputed.append(f"{files} ({' and '.join(map(repr, labels))})")
        else:
            vector = embedded.features[positions[0]]
            photos[key] = Photo(labels[0], min(paths, default=""), session, vector)
    require(photos, f"every image is given under two classes: {listing.some(disputed)}")
    warn("left out, as each is given under two classes", disputed)
    if repeats := sum(len(copies[key]) - 1 for key in photos):
        progress.log.info("skipped %d images that are copies of others", repeats)
    return photos


def add(model: Model, given: Examples, embedded: Extracted) -> Model:
    """Returns the model with these photos in these classes, wherever they were before."""
    album, edits, moves, relinked = of(model, "add"), {}, [], {}
    photos = photos_of(given, embedded, max(model.arrivals) + 1)
    others = {photo.path: key for key, photo in photos.items()}
    for key, photo in photos.items():
        old = album.photos.get(key)
        if old is None:
            edits[key] = photo
        elif old.label != photo.label:
            edits[key] = photo._replace(path=photo.path or old.path, vector=old.vector)
            moves.append(f"{photo.path or key} from {old.label!r} to {photo.label!r}")
        elif photo.path and (others.get(old.path, key) != key or not os.path.isfile(old.path)):  # noqa: PTH113
            relinked[key] = old._replace(path=photo.path)
    if repeats := len(photos) - len(edits):
        progress.log.info("skipped %d images: their class already has them", repeats)
    if relinked:
        progress.log.info("recorded new paths for %d of those", len(relinked))
    warn("moved", moves)
    labels = listing.some(sorted({photo.label for photo in edits.values()}))
    summary = f"add of {len(edits)} images to {labels}" if edits else "add of new paths"
    edits |= relinked
    return without_empty_classes(model, album.edited(summary, edits)) if edits else model


def without_empty_classes(model: Model, album: Album) -> Model:
    """Returns the model of an edited album, and names the classes that have no photo left."""
    new = derived(model.encoders, model.method, album)
    warn("removed, as no image is left in them", sorted({*model.classes} - {*new.classes}))
    return new


def warn(what: str, entries: list[str]) -> None:
    """Says what happened to some photos or classes, if there are any."""
    if entries:
        progress.log.warning("%s", printable(f"{what}: {listing.some(entries)}"))


def _name(item: object, position: int) -> str:
    return item if isinstance(item, str) else f"image {position}"
