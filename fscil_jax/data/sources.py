"""The data sets, by the name in `config.data.name`."""

import pathlib

from fscil_jax.data import cifar, glyphs
from fscil_jax.data.dataset import Dataset
from fscil_jax.errors import require_choice

SOURCES = {"cifar100": cifar.load, "glyphs": glyphs.load}


def load(name: str, data_dir: pathlib.Path) -> Dataset:
    """Returns the named data set from `data_dir`, where it is downloaded if it is missing."""
    require_choice("config.data.name", name, SOURCES)
    return SOURCES[name](data_dir)
