"""What is wrong with a model's own photos, judged by fits that left them out."""

import collections
from typing import NamedTuple

import numpy as np

from fscil_jax import hardware
from fscil_jax.album import Album, fitting
from fscil_jax.api import albums
from fscil_jax.model import Model
from fscil_jax.paths import PathLike
from fscil_jax.report import gallery, photo_pages

_FEW = 5  # Different photos. A class with fewer needs more.
_CONFUSED = 0.2  # The share of a class's photos that must go to one other class, and at least two.


class Suspect(NamedTuple):
    """A photo that another class suits better than its own."""

    path: str | None
    label: str
    suggested: str
    lead: float  # Of the suggested class's score over that of its label.
    key: str  # Of the photo in `model.album.photos`.


class Duplicates(NamedTuple):
    """Nearly the same picture, which the model counts once."""

    label: str
    paths: tuple[str | None, ...]


class ClassAudit(NamedTuple):
    label: str
    images: int
    different: int  # With each set of duplicates counted once.
    accuracy: float | None  # Per cent of its held-out photos; None if none can be held out.
    confused_with: str | None
    needs_more: bool


class Audit(NamedTuple):
    suspects: tuple[Suspect, ...]  # The likeliest mistake first.
    classes: tuple[ClassAudit, ...]  # The weakest first.
    duplicates: tuple[Duplicates, ...]  # The largest set first.


def audit(model: Model, report: PathLike | None = None) -> Audit:
    """Returns likely wrong labels, weak classes and duplicates. `report` is a page to write."""
    album = albums.of(model, "audit")
    page = gallery.vacant(report) if report is not None else None
    rows = albums.rows_of(model.encoders, album)
    suspects = _suspects(model, album, rows)
    result = Audit(suspects, _classes(model, rows, suspects), _duplicates(album, rows))
    if page:
        gallery.write(page, photo_pages.audit(result))
    return result


def _suspects(model: Model, album: Album, rows: fitting.Rows) -> tuple[Suspect, ...]:
    found = []
    with hardware.exact_products():
        for held, scores in fitting.held_out(model.method, rows, np.ones(len(rows.labels), bool)):
            leads = scores.max(1) - scores[np.arange(len(held)), rows.labels[held]]
            for i in np.flatnonzero(leads > 0):
                key, suggested = rows.hashes[held[i]], model.names[scores[i].argmax()]
                label, path, *_ = album.photos[key]
                found.append(Suspect(path or None, label, suggested, float(leads[i]), key))
    return tuple(sorted(found, key=lambda suspect: -suspect.lead))


def _classes(
    model: Model, rows: fitting.Rows, suspects: tuple[Suspect, ...]
) -> tuple[ClassAudit, ...]:
    rivals: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for suspect in suspects:
        rivals[suspect.label][suspect.suggested] += 1
    audits = []
    for name, keys, size in zip(model.names, model.image_hashes, rows.sizes.tolist(), strict=True):
        ((rival, count),) = rivals[name].most_common(1) or [("", 0)]
        accuracy = 100 * (1 - rivals[name].total() / len(keys)) if size > 1 else None
        confused_with = rival if count >= max(2, _CONFUSED * len(keys)) else None
        audits.append(ClassAudit(name, len(keys), size, accuracy, confused_with, size < _FEW))
    return tuple(sorted(audits, key=lambda c: (c.accuracy or 0, c.different)))


def _duplicates(album: Album, rows: fitting.Rows) -> tuple[Duplicates, ...]:
    sets = collections.defaultdict(list)
    for key, first in zip(rows.hashes, rows.firsts.tolist(), strict=True):
        sets[first].append(album.photos[key])
    return tuple(
        Duplicates(photos[0].label, tuple(path or None for path in sorted(p.path for p in photos)))
        for photos in sorted(sets.values(), key=len, reverse=True)
        if photos[1:]
    )
