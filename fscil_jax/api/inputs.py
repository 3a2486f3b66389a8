"""What callers pass as images, as one list: paths, PIL images, pixel arrays or feature vectors."""

import numbers
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fscil_jax.api import shapes
from fscil_jax.api.shapes import Takes
from fscil_jax.data import folders, label_files, listing, names
from fscil_jax.data.pictures import Picture
from fscil_jax.errors import UserError, require
from fscil_jax.model import Model, require_model
from fscil_jax.paths import expanded

Inputs = Picture | Iterable[Any]
# A folder of class folders, a CSV of paths and labels, or inputs by class.
Labelled = str | os.PathLike[str] | Mapping[str, Inputs]


class Examples(NamedTuple):
    """Items in order of class. Labels index `names`."""

    names: list[str]
    items: list[Any]
    labels: np.ndarray


def taken_by(model: Model) -> Takes:
    """Returns what the model can read."""
    require_model(model)
    return Takes(images=bool(model.encoders), width=sum(model.widths))


def listed(inputs: Inputs, takes: Takes, is_in_list: bool = False) -> list[Any]:
    """Returns one item per image. A folder gives its images, and a matrix of features its rows."""
    if isinstance(inputs, str | os.PathLike):
        path = os.path.expanduser(inputs)  # noqa: PTH111
        if not os.path.isdir(path):  # noqa: PTH112
            return [path]
        pictures, skipped = listing.below(path)
        listing.report(skipped)
        return list(pictures) or [path]
    if isinstance(inputs, Image.Image):
        return [inputs]
    if isinstance(inputs, bytes | bytearray | memoryview):
        return [bytes(inputs)]
    if hasattr(inputs, "read"):  # An open file.
        require(isinstance(content := inputs.read(), bytes), "open an image file in binary mode")
        return [content]
    if hasattr(inputs, "__array__") and (array := np.asarray(inputs)).dtype.kind not in "OU":
        is_narrow_float = array.dtype.name.startswith(("bfloat", "float8"))
        array = array.astype(np.float32) if is_narrow_float else array
        return list(shapes.split(array, takes, is_in_list))
    if not isinstance(inputs, Iterable):
        raise UserError(f"{inputs!r} is not an image, a path or a vector")
    require(not isinstance(inputs, Mapping), "give images here, not a mapping of classes")
    items: list[Any] = list(inputs)
    if items and all(isinstance(item, numbers.Real) for item in items):
        return [np.array(items)]
    return [found for item in items for found in listed(item, takes, is_in_list=True)]


def examples(labelled: Labelled, takes: Takes, known: Collection[str] = ()) -> Examples:
    """Returns the labelled items, for a model that has the `known` classes."""
    classes: dict[str, list[Any]] = {}
    if isinstance(labelled, str | os.PathLike):
        if (path := expanded(labelled)).is_file():
            return examples(label_files.classes_in(path), takes, known)
        classes |= folders.classes_in(path, known)
    else:
        require(isinstance(labelled, Mapping), "give a folder, or a mapping from class to images")
        for name, inputs in labelled.items():
            require(str(name), "a class's name must not be empty")
            classes.setdefault(names.text(str(name)), []).extend(listed(inputs, takes))
        names.require_distinct(classes, known)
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
