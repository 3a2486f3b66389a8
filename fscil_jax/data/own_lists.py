"""A split that a user wrote down: one file of training images for each session."""

import collections
import json
import pathlib
import re
import unicodedata
from collections.abc import Callable

import numpy as np

from fscil_jax.data.dataset import Dataset, Standard
from fscil_jax.data.images import Files
from fscil_jax.data.protocol import DataSettings
from fscil_jax.errors import require
from fscil_jax.paths import expanded


def following(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Returns the data set with the lists as its split. A class that none names is left out."""
    files, row_of = _files(expanded(settings.lists)), _finder(dataset)
    sessions = [_rows(file, row_of) for file in files]
    classes = [np.unique(dataset.labels[rows]) for rows in sessions]
    order = np.concatenate(classes)
    for label in np.flatnonzero(np.bincount(order) > 1):
        twice = [file.name for file, own in zip(files, classes, strict=True) if label in own]
        require(False, f"class {dataset.names[label]!r} is in {' and '.join(twice)}")

    shape = len(classes[0]), len(classes[1]), len(sessions[1]) // len(classes[1])
    for file, rows in zip(files[1:], sessions[1:], strict=True):
        counts = np.unique(dataset.labels[rows], return_counts=True)[1].tolist()
        require(
            counts == [shape[2]] * shape[1],
            f"{file} has {len(counts)} classes of {min(counts)} to {max(counts)} images, but "
            f"every later session needs the same ways and shots, here {shape[1]} and {shape[2]}",
        )
    found = dict(zip(("base_classes", "ways", "shots"), shape, strict=True))
    flags = [f"--config.data.{k}={v}" for k, v in found.items() if getattr(settings, k) != v]
    require(not flags, f"the lists in {settings.lists} have another shape; add {' '.join(flags)}")

    standard = Standard(*shape, lambda: sessions, order=tuple(order.tolist()))
    return dataset._replace(standard=standard)


def _files(folder: pathlib.Path) -> list[pathlib.Path]:
    """Returns the sessions' files in order."""
    require(folder.is_dir(), f"config.data.lists must be a folder, and {folder} is none")
    matches = [re.fullmatch(r"session_(\d+)\.txt", p.name, re.IGNORECASE) for p in folder.iterdir()]
    numbered = sorted((int(match[1]), match[0]) for match in matches if match)
    numbers = [number for number, _ in numbered]
    require(
        len(numbers) > 1 and numbers in (list(range(i, i + len(numbers))) for i in (0, 1)),
        f"{folder} must hold session_1.txt for the base session, session_2.txt and so on, with no "
        f"gap; it has {', '.join(name for _, name in numbered) or 'none'}",
    )
    return [folder / name for _, name in numbered]


def _rows(file: pathlib.Path, row_of: Callable[[str, str], int]) -> np.ndarray:
    content = file.read_bytes()
    lines = content.decode(json.detect_encoding(content), errors="replace").splitlines()
    lines_of: dict[int, int] = {}
    for number, line in enumerate(lines, start=1):
        if entry := line.strip().strip('"'):
            row = row_of(entry, f"line {number} of {file}")
            first = lines_of.setdefault(row, number)
            require(first == number, f"lines {first} and {number} of {file} name the same image")
    require(lines_of, f"{file} is empty")
    return np.array(list(lines_of))


def _finder(dataset: Dataset) -> Callable[[str, str], int]:
    """Returns a function from a line, and its place for errors, to a row of the data set."""
    training, by_name = np.flatnonzero(~dataset.is_test), collections.defaultdict(list)
    paths = dataset.images.names if isinstance(dataset.images, Files) else ()
    for row, path in enumerate(paths):
        by_name[_parts(path)[0]].append(row)

    def row_of(entry: str, place: str) -> int:
        parts = _parts(entry)
        if parts[0] not in by_name and re.fullmatch(r"[0-9]{1,18}", entry):
            problem = f"{place} is {entry}, but the training images count from 0 to"
            require(int(entry) < len(training), f"{problem} {len(training) - 1}")
            return int(training[int(entry)])
        rows = by_name.get(parts[0], [])
        require(rows, f"{place}, {entry[:200]!r}, is no number and no file of the data set")
        # Lists come from other machines, so a path counts from its end, and as far as it must.
        for depth in range(2, len(parts) + 1):
            rows = [row for row in rows if _parts(paths[row])[:depth] == parts[:depth]] or rows
        rows = [row for row in rows if not dataset.is_test[row]]
        require(rows, f"{place}, {entry!r}, is a test image")
        require(len(rows) == 1, f"{place}, {entry!r}, fits {len(rows)} files; add its folder")
        return rows[0]

    return row_of


def _parts(path: str) -> list[str]:
    """Returns the file's name, then its folders from the inside out."""
    return unicodedata.normalize("NFC", path).replace("\\", "/").split("/")[::-1]
