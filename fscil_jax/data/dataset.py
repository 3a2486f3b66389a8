"""A data set, before any protocol divides it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fscil_jax.data.images import Images
from fscil_jax.models.preprocessing import Preprocessing


class Standard(NamedTuple):
    """A data set's own protocol."""

    base_classes: int
    ways: int
    shots: int
    # Returns each session's training rows. It may download, so only this protocol calls it.
    sessions: Callable[[], list[np.ndarray]]
    is_published: bool = False  # These are the lists that FSCIL papers share.
    order: tuple[int, ...] = ()  # The classes' labels as they arrive. By default, all from 0 up.


class Dataset(NamedTuple):
    """Images and labels by row. Labels index `names`."""

    images: Images
    labels: np.ndarray
    is_test: np.ndarray
    names: tuple[str, ...]
    preprocessing: Preprocessing | None = None  # By default, each network's own.
    standard: Standard | None = None
