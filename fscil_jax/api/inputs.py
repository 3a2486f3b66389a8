"""What callers pass as images, as one list: paths, PIL images, pixel arrays or feature vectors."""

import numbers
import os
import pathlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fscil_jax.data import folders
from fscil_jax.data.pictures import Picture
from fscil_jax.errors import require

Inputs = Picture | Iterable[Any]
Labelled = str | os.PathLike[str] | Mapping[str, Inputs]  # A folder of classes, or inputs by class.


class Examples(NamedTuple):
    """Items in order of class. Labels index `names`."""

    names: list[str]
    items: list[Any]
    labels: np.ndarray


def listed(inputs: Inputs) -> list[Any]:
    """Returns one item per image. A folder gives its images, and a float matrix its rows."""
    if isinstance(inputs, str | os.PathLike):
        path = os.path.expanduser(inputs)  # noqa: PTH111
        return (pathlib.Path(path).is_dir() and folders.pictures_in(path)) or [path]
    if isinstance(inputs, Image.Image | bytes):
        return [inputs]
    if hasattr(inputs, "__array__") and (array := np.asarray(inputs)).dtype.kind not in "OU":
        is_grey = array.ndim == 2 and array.dtype.kind in "ui"
        is_colour = array.ndim == 3 and array.shape[2] in (1, 3, 4)
        return [array] if array.ndim < 2 or is_grey or is_colour else list(array)
    require(isinstance(inputs, Iterable), f"{inputs!r} is not an image, a path or a vector")
    items: list[Any] = list(inputs)
    if items and all(isinstance(item, numbers.Real) for item in items):
        return [np.array(items)]
    return [found for item in items for found in listed(item)]


def examples(labelled: Labelled) -> Examples:
    """Returns the classes of a folder or a mapping. None may be empty."""
    classes: dict[str, list[Any]] = {}
    if isinstance(labelled, str | os.PathLike):
        classes |= folders.classes_in(pathlib.Path(labelled).expanduser())
    else:
        require(isinstance(labelled, Mapping), "give a folder, or a mapping from class to images")
        for name, inputs in labelled.items():
            require(str(name), "a class's name must not be empty")
            classes.setdefault(folders.text(str(name)), []).extend(listed(inputs))
    require(classes, "there are no classes")
    for name, items in classes.items():
        require(items, f"class {name!r} has no images")
    labels = np.arange(len(classes), dtype=np.int32).repeat([len(v) for v in classes.values()])
    return Examples(list(classes), [item for items in classes.values() for item in items], labels)


def are_vectors(items: list[Any]) -> bool:
    """Returns whether the items are feature vectors. They must be all or none."""
    kinds = {isinstance(item, np.ndarray) and item.ndim == 1 for item in items}
    require(len(kinds) < 2, "give images or feature vectors, not both at once")
    return kinds == {True}
