"""The data sets, by the name in `config.data.name`."""

import pathlib
from collections.abc import Callable

from fscil_jax.data import glyphs
from fscil_jax.data.dataset import Dataset
from fscil_jax.data.sources import cifar, cub, folder, imagenet, mini_imagenet, tfds
from fscil_jax.errors import require_choice

SOURCES: dict[str, Callable[[pathlib.Path], Dataset]] = {
    "cifar100": cifar.load,
    "mini_imagenet": mini_imagenet.load,
    "cub200": cub.load,
    "imagenet": imagenet.load,
    "glyphs": glyphs.load,
}
_FAMILIES = {"folder": folder.load, "tfds": tfds.load}


def load(name: str, data_dir: pathlib.Path) -> Dataset:
    """Returns the named data set from `data_dir`, where it is downloaded if it is missing."""
    family, _, member = name.partition(":")
    if family in _FAMILIES:
        return _FAMILIES[family](member, data_dir)
    require_choice("config.data.name", name, [*SOURCES, "folder:<path>", "tfds:<name>"])
    return SOURCES[name](data_dir)
