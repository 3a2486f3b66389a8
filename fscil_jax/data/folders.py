"""Folders of images as people have them: which files are pictures, and of which class."""

import os
import pathlib
import unicodedata

import numpy as np

from fscil_jax.data.dataset import Dataset
from fscil_jax.data.images import Files
from fscil_jax.errors import UserError, require

Classes = dict[str, list[str]]  # Each class's paths; names and paths in sorted order.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".heic", ".heif", ".hif", ".avif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".jp2"),
)
TEST_SHARE = 0.2  # Of each class, where a data set has no test images of its own.
_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_TEST_FOLDERS = ("test", "val", "valid", "validation")


def text(name: str) -> str:
    """Returns a name as the same Unicode text, whichever system wrote it."""
    try:
        name.encode()
    except UnicodeEncodeError:  # Archives from Windows leave names in its code page.
        name = os.fsencode(name).decode("cp1252", errors="replace")
    return unicodedata.normalize("NFC", name)


def pictures_in(folder: pathlib.Path | str, seen: set[str] | None = None) -> list[str]:
    """Returns the paths of the images in a folder and below it. Links are followed once."""
    seen, real = set() if seen is None else seen, os.path.realpath(folder)
    if real in seen:
        return []
    seen.add(real)
    paths = []
    for entry in _entries(folder):
        if entry.is_dir():
            paths += pictures_in(entry.path, seen)
        elif entry.name.lower().endswith(SUFFIXES):
            paths.append(entry.path)
    return paths


def classes_in(folder: pathlib.Path) -> Classes:
    """Returns the images of `folder/<class>/`. Every class must have some."""
    require(folder.exists(), f"there is no folder {folder}")
    require(folder.is_dir(), f"{folder} is a file; give a folder that has one folder per class")
    train, _ = _parts(folder)
    require(train == folder, f"{folder} holds parts of a data set, not classes; give one: {train}")
    classes: Classes = {}
    for entry in _entries(folder):
        if entry.is_dir():
            # A link back to the parent would put every class's images in this one.
            found = pictures_in(entry.path, {os.path.realpath(folder)})
            classes.setdefault(text(entry.name), []).extend(found)
        elif entry.is_symlink() and not (os.path.exists(entry) or "." in entry.name):  # noqa: PTH110
            raise UserError(f"{entry.path} is a link to nothing")
    require(classes, f"{folder} has no classes: put each class's images in {folder}/<class>/")
    empty = ", ".join(repr(name) for name, paths in classes.items() if not paths)
    require(not empty, f"{folder} has classes with no images: {empty}")
    return classes


def load(name: str, data_dir: pathlib.Path) -> Dataset:
    """Returns `<name>/{train,test}/<class>/`, or `<name>/<class>/` with a test set held out."""
    folder = pathlib.Path(name).expanduser()
    require(name, "config.data.name=folder: needs a path after the colon")
    folder = data_dir / folder if not folder.exists() and (data_dir / folder).exists() else folder
    require(folder.is_dir(), f"there is no folder {folder}")
    train, test = _parts(folder)
    return from_classes(classes_in(train), classes_in(test) if test else None)


def from_classes(train: Classes, test: Classes | None) -> Dataset:
    """Returns the training images, then the test images, class by class."""
    label_of = {name: label for label, name in enumerate(train)}
    for name in test or ():
        require(name in train, f"class {name!r} has test images but no training images")
    parts = [*train.items(), *(test or {}).items()]
    labels = np.repeat([label_of[name] for name, _ in parts], [len(paths) for _, paths in parts])
    is_test = np.arange(len(labels)) >= sum(map(len, train.values()))
    return Dataset(
        images=Files([path for _, paths in parts for path in paths]),
        labels=labels.astype(np.int32),
        is_test=is_test if test else held_out(labels),
        names=tuple(train),
    )


def held_out(labels: np.ndarray) -> np.ndarray:
    """Returns the mask of a fixed random test set, with at least one image of each class."""
    rng, is_test = np.random.default_rng(0), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        is_test[rows[: max(1, round(TEST_SHARE * len(rows)))]] = True
    return is_test


def _parts(folder: pathlib.Path) -> tuple[pathlib.Path, pathlib.Path | None]:
    """Returns the folders of the training classes and the test classes. A class may be "train"."""
    inside = {e.name.lower(): folder / e.name for e in _entries(folder) if e.is_dir()}
    test = next((inside[name] for name in _TEST_FOLDERS if name in inside), None)
    train = inside.get("train")
    if train and (test or len(inside) == 1) and any(entry.is_dir() for entry in _entries(train)):
        return train, test
    return folder, None


def _entries(folder: pathlib.Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name not in _LITTER]
    return sorted(kept, key=lambda entry: (text(entry.name), entry.name))
