"""A model: the value that `fit` returns, that a run saves, and that predicts."""

import os
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from fscil_jax.album import Album
from fscil_jax.album.confidence import Confidence
from fscil_jax.errors import require
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.models.encoder import Frozen

FORMAT = 2  # Of saved models.
UNREAD = {"unread": None}  # The variables of an encoder that was opened without its weights.


class Model(NamedTuple):
    """All that prediction needs. Row `i` of the state is the class `names[i]`.

    A model with an `album` derives everything else from it. One without keeps only each class's
    sums, and there a removed base class leaves an unseen row, whose name is empty. The state may
    have spare rows.
    """

    encoders: Mapping[str, Frozen]  # Empty if the model was fitted on feature vectors.
    method: Method
    state: State
    widths: tuple[int, ...]  # Of the features in each view that the method reads.
    names: tuple[str, ...]
    image_hashes: tuple[tuple[str, ...], ...]  # Of the images in each class's statistics.
    arrivals: tuple[int, ...]  # The session that last wrote each row; 0 is the base session.
    # What `explain` showed for a row before the classes that it attends to changed: (row, share).
    lenders: tuple[tuple[int, tuple[tuple[int, float], ...]], ...] = ()
    format: int = FORMAT  # Of the state that it was read from.
    base_rows: int = 0  # The first rows, which the method may know by their position.
    album: Album | None = None
    confidence: Confidence | None = None  # It needs an album with enough photos.

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes that it can predict."""
        return tuple(name for name in self.names if name)

    def __repr__(self) -> str:
        return f"Model({len(self.classes)} classes, {self.method})"


def classes_of(album: Album) -> dict[str, Any]:
    """Returns the fields of a model that list its album's classes."""
    classes = album.by_class()
    return {
        "names": tuple(classes),
        "image_hashes": tuple(map(tuple, classes.values())),
        "arrivals": tuple(max(album.photos[k].session for k in keys) for keys in classes.values()),
    }


def require_model(value: object) -> None:
    """Raises unless a caller's argument is a model."""
    hint = "; open it with fscil.load" if isinstance(value, str | os.PathLike) else ""
    require(
        isinstance(value, Model),
        f"the first argument must be a model, not {reprlib.repr(value)}{hint}",
    )


def require_weights(encoders: Mapping[str, Frozen]) -> None:
    """Raises if the encoders are of a model that was opened without their weights."""
    require(
        not any("unread" in encoder.variables for encoder in encoders.values()),
        "this needs the encoder's weights, but the model was opened with with_weights=False",
    )
