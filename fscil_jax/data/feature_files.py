"""Features that another program computed, as a `.npz` file with a row for each image."""

import zipfile
import zlib
from typing import NamedTuple

import numpy as np

from fscil_jax.data.dataset import Dataset
from fscil_jax.data.protocol import Part, Protocol
from fscil_jax.errors import UserError, require
from fscil_jax.hashing import fingerprint
from fscil_jax.paths import expanded

_HOW = "write it with numpy.savez(file, train=..., test=...)"
_ORDER = "write the rows in the data set's order, without shuffling or sorting"
_FEWEST = 60  # Images below which chance cannot be told from weak features.
_MOST = 10_000  # About how many images the check of the order looks at.


class Supplied(NamedTuple):
    """A file's features, by row of the data set."""

    path: str
    by_row: np.ndarray
    sha256: str


def load(path: str, dataset: Dataset, split: Protocol) -> Supplied:
    """Returns the features, after checking their count, width, values and order."""
    arrays, labels = _arrays(path), dataset.labels
    masks = {"train": ~dataset.is_test, "test": dataset.is_test}
    parts = {name: _matrix(path, name, arrays, labels[mask]) for name, mask in masks.items()}
    widths = [part.shape[1] for part in parts.values()]
    require(widths[0] == widths[1], f"in {path}, train has width {widths[0]} and test {widths[1]}")
    by_row = np.empty((len(labels), widths[0]), np.float32)
    for name, mask in masks.items():
        by_row[mask] = parts[name]
    _require_order(path, by_row, split)
    return Supplied(path, by_row, fingerprint(by_row))


def _arrays(path: str) -> dict[str, np.ndarray]:
    file = expanded(path)
    require(file.is_file(), f"there is no file of features {file.absolute()}")
    try:
        with file.open("rb") as opened, np.lib.npyio.NpzFile(opened) as archive:
            found = ", ".join(archive.files[:5])
            require({"train", "test"} <= {*archive}, f"{path} has {found or 'nothing'}; {_HOW}")
            wanted = {"train", "test", "train_labels", "test_labels"} & {*archive}
            return {name: archive[name] for name in wanted}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged, or is no .npz file of numbers; {_HOW}") from error


def _matrix(path: str, name: str, arrays: dict[str, np.ndarray], labels: np.ndarray) -> np.ndarray:
    """Returns one array as float32 rows."""
    array, where = arrays[name], f"in {path}, {name}"
    require(array.dtype.kind in "fiub", f"{where} holds {array.dtype}, not real numbers")
    require(
        array.ndim > 1 and array.size and max(array.shape[1:]) == array[0].size > 1,
        f"{where} has the shape {array.shape}, but needs [images, width] with a width above 1",
    )
    require(
        len(array) == len(labels),
        f"{where} has {len(array)} rows, but the data set has {len(labels)} such images; each "
        "needs a row, whether or not the split uses it",
    )
    with np.errstate(over="ignore"):
        matrix = array.reshape(len(array), -1).astype(np.float32, copy=False)
    if len(bad := np.flatnonzero(~np.isfinite(matrix).all(1))):
        raise UserError(f"{where} has NaN or infinity in {len(bad)} rows, first in row {bad[0]}")
    largest = max(matrix.max(), -matrix.min())  # Beyond these, float32 loses sums of squares.
    require(1e-4 < largest < 1e8, f"{where}'s largest value is {largest:g}; scale it to about 1")
    given = arrays.get(f"{name}_labels", labels).ravel()
    require(
        len(given) == len(labels) and given.dtype.kind in "fiu",
        f"{where}_labels must be one class number for each of the {len(labels)} rows",
    )
    if len(bad := np.flatnonzero(given != labels)):
        found = f"row {bad[0]} is labelled {given[bad[0]]}, not {labels[bad[0]]}"
        raise UserError(f"{where} is in another order: {found}; {_ORDER}")
    return matrix


def _require_order(path: str, by_row: np.ndarray, split: Protocol) -> None:
    """Raises if images are no nearer to their own class's mean than to other classes' means."""
    training = Part(*map(np.concatenate, zip(split.base, split.pool, strict=True)))
    # Rows are sorted by label, so taking every other one halves each class.
    known, others = (Part(*(column[half::2] for column in training)) for half in (0, 1))
    if len(others.rows) < _FEWEST:
        return
    on_train, on_test = (_lead(by_row, known, part) for part in (others, split.test))
    chance = 4 * np.sqrt(1 / 12 / min(len(others.rows), _MOST))  # Four deviations of a mean rank.
    require(on_train > chance, f"in {path}, train says nothing of the classes; {_ORDER}")
    require(
        on_test > on_train / 3 or len(split.test.rows) < _FEWEST,
        f"in {path}, test does not fit the classes that train has; use one encoder, and {_ORDER}",
    )


def _lead(by_row: np.ndarray, known: Part, asked: Part) -> float:
    """Returns the share of other classes that an image's own beats, less chance's one half."""
    classes, starts = np.unique(known.labels, return_index=True)
    centre = by_row[known.rows].mean(0)
    means = np.add.reduceat(by_row[known.rows] - centre, starts)
    means /= np.maximum(np.linalg.norm(means, axis=1, keepdims=True), 1e-30)
    sample = np.flatnonzero(np.isin(asked.labels, classes))[:: max(1, len(asked.rows) // _MOST)]
    scores = (by_row[asked.rows[sample]] - centre) @ means.T
    own = scores[np.arange(len(sample)), np.searchsorted(classes, asked.labels[sample])]
    return float(np.sign(own[:, None] - scores).sum() / max(1, scores.size - len(scores)) / 2)
