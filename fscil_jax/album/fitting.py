"""From an album to its classifier, and to scores of photos that the classifier has not seen."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from fscil_jax.album import Album, bursts, confidence
from fscil_jax.album.confidence import Confidence
from fscil_jax.methods import Calibrated, Prototype, table
from fscil_jax.methods.method import Base, Method
from fscil_jax.methods.table import State

# The methods whose `fit` treats every class alike, and takes the label -1 as padding.
METHODS = (Calibrated, Prototype)
FOLDS = 5
_ENOUGH = 1000  # Held-out photos for the confidence. A large album needs only one fold.
_AT_ONCE = 256  # Photos that are scored together.


class Rows(NamedTuple):
    """An album as arrays with one row per photo, in an order that no class's name affects."""

    hashes: list[str]
    vectors: np.ndarray  # Zero rows follow the photos, so that few shapes are ever compiled.
    labels: np.ndarray  # Positions among the sorted names.
    firsts: np.ndarray  # The first row of each photo's burst.

    @property
    def leads(self) -> np.ndarray:
        """Whether each photo stands for its burst. A photo that is in none stands for itself."""
        return self.firsts == np.arange(len(self.firsts))

    @property
    def sizes(self) -> np.ndarray:
        """Each class's number of photos, with a burst counted once."""
        return np.bincount(self.labels[self.leads])


def rows_of(album: Album, is_pretrained: bool) -> Rows:
    """Returns the album's arrays, given whether its vectors are a pretrained network's."""
    classes = sorted(enumerate(album.by_class().values()), key=lambda entry: entry[1][0])
    hashes = [key for _, keys in classes for key in keys]
    labels = np.array([label for label, keys in classes for _ in keys], np.int32)
    found = [album.photos[key].vector for key in hashes]
    vectors = np.zeros((table.rounded(len(found), least=64), len(found[0])), np.float32)
    np.stack(found, out=vectors[: len(found)])
    return Rows(
        hashes, vectors, labels, bursts.firsts(vectors[: len(found)], labels, is_pretrained)
    )


def state_of(method: Method, rows: Rows, left_out: np.ndarray | bool = False) -> State:
    """Returns the method's state after a `fit` in which each burst is one photo."""
    spare, classes = len(rows.vectors) - len(rows.labels), table.rounded(int(rows.labels.max()) + 1)
    labels, firsts = (
        np.pad(np.where(left_out, -1, column), (0, spare), constant_values=-1).astype(np.int32)
        for column in (rows.labels, rows.firsts)
    )
    return _fit(method, classes, rows.vectors, labels, firsts)


def held_out(
    method: Method, rows: Rows, wanted: np.ndarray, most: int | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields some `wanted` rows, and their scores from a fit that lacked their fold.

    A burst stays in one fold, and a class's only burst in none. `most` limits a fold's rows, and
    no further fold starts once there have been that many.
    """
    folds = (np.cumsum(rows.leads) % FOLDS)[rows.firsts]
    folds[rows.sizes[rows.labels] < 2] = -1
    count, classes = 0, len(rows.sizes)
    for fold in range(FOLDS):
        held = np.flatnonzero(wanted & (folds == fold))
        if not len(held) or (most and count >= most):
            continue
        if most and len(held) > most:
            held = held[np.arange(most) * len(held) // most]
        state, count = state_of(method, rows, folds == fold), count + len(held)
        for part in np.split(held, range(_AT_ONCE, len(held), _AT_ONCE)):
            yield part, scores(method, state, rows.vectors[part])[:, :classes]


def scores(method: Method, state: State, vectors: np.ndarray) -> np.ndarray:
    """Returns `method.score`, which is compiled for one number of rows."""
    count = len(vectors)
    blocks = np.arange(-(-count // _AT_ONCE) * _AT_ONCE).reshape(-1, _AT_ONCE) % count
    return np.concatenate([_score(method, state, vectors[rows]) for rows in blocks])[:count]


def confidence_of(method: Method, rows: Rows) -> Confidence | None:
    """Returns None if too few photos or classes can be held out."""
    sizes = rows.sizes
    testable = sizes[sizes > 1]
    if len(sizes) < 2 or 2 * len(testable) < len(sizes) or sum(testable) < confidence.LEAST_PHOTOS:
        return None
    held, found = map(
        np.concatenate, zip(*held_out(method, rows, rows.leads, _ENOUGH), strict=True)
    )
    return confidence.of_held_out(found, rows.labels[held])


@jax.jit(static_argnums=(0, 1))
def _fit(method: Method, classes: int, vectors: Array, labels: Array, firsts: Array) -> State:
    return method.fit(jax.random.key(0), Base(vectors, labels, classes, 0, 0, bursts=firsts))


@jax.jit(static_argnums=0)
def _score(method: Method, state: State, vectors: Array) -> Array:
    return method.score(state, vectors)
