"""A photo model's knowledge: one labelled feature vector per photo, and its last changes.

The classifier is a function of the photos alone (`fitting`), so every change is an edit of this
value, and the order of the edits cannot matter.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

HISTORY = 10  # Changes that can be undone.


class Photo(NamedTuple):
    label: str
    path: str  # Absolute; empty if it came from memory.
    session: int  # Of the `add` that gave it this label; 0 is `fit`.
    vector: np.ndarray


Edits = Mapping[str, Photo | None]  # By the hash of the pixels. None is a photo that is absent.


class Change(NamedTuple):
    summary: str
    before: Edits  # What takes it back.


class Album(NamedTuple):
    photos: Mapping[str, Photo]  # By the hash of the pixels.
    history: tuple[Change, ...] = ()  # The newest is last.

    def edited(self, summary: str, edits: Edits) -> "Album":
        """Returns the album with these photos put in, replaced or taken out, as one change."""
        change = Change(summary, {key: self.photos.get(key) for key in edits})
        return Album(_applied(self.photos, edits), (*self.history, change)[-HISTORY:])

    def undone(self) -> "Album":
        """Returns the album before its last change."""
        return Album(_applied(self.photos, self.history[-1].before), self.history[:-1])

    def by_class(self) -> dict[str, list[str]]:
        """Returns each class's hashes. Names and hashes are sorted."""
        classes: dict[str, list[str]] = {}
        for key in sorted(self.photos):
            classes.setdefault(self.photos[key].label, []).append(key)
        return dict(sorted(classes.items()))

    def __repr__(self) -> str:
        return f"Album({len(self.photos)} photos, {len(self.history)} changes to undo)"


def _applied(photos: Mapping[str, Photo], edits: Edits) -> dict[str, Photo]:
    return {key: photo for key, photo in {**photos, **edits}.items() if photo}
