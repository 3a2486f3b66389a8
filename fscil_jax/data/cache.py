"""Arrays that take long to gather from a large data set, kept in the user's cache folder."""

import contextlib
import pathlib
import uuid

import numpy as np
import platformdirs


def load(name: str) -> np.ndarray | None:
    """Returns the array that was saved under `name`, or None."""
    try:
        return np.load(_file(name))
    except (OSError, ValueError, EOFError):
        return None


def save(name: str, array: np.ndarray) -> None:
    """Keeps the array, if the folder can be written."""
    partial = _file(f"{name}-{uuid.uuid4()}")
    with contextlib.suppress(OSError):
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            np.save(partial, array)
            partial.replace(_file(name))
        finally:
            partial.unlink(missing_ok=True)


def _file(name: str) -> pathlib.Path:
    return platformdirs.user_cache_path("fscil-jax") / "indexes" / f"{name}.npy"
