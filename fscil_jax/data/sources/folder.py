"""A data set that is a folder of class folders."""

import pathlib

import numpy as np

from fscil_jax.data.dataset import Dataset
from fscil_jax.data.folders import Classes, classes_in, train_and_test
from fscil_jax.data.images import Files
from fscil_jax.errors import require
from fscil_jax.paths import expanded

TEST_SHARE = 0.2  # Of each class, where a data set has no test images of its own.


def load(name: str, data_dir: pathlib.Path) -> Dataset:
    """Returns `<name>/{train,test}/<class>/`, or `<name>/<class>/` with a test set held out."""
    folder = expanded(name)
    require(name, "config.data.name=folder: needs a path after the colon")
    folder = data_dir / folder if not folder.exists() and (data_dir / folder).exists() else folder
    require(folder.is_dir(), f"there is no folder {folder}")
    train, test = train_and_test(folder)
    classes = classes_in(train)
    return from_classes(classes, classes_in(test, classes) if test else None)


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
