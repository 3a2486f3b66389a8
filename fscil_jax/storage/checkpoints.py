"""Pytrees on disk. This is the only module that calls Orbax."""

import pathlib
import shutil
from collections.abc import Callable
from typing import Any

import jax
import orbax.checkpoint.experimental.v1 as ocp

from fscil_jax.errors import UserError

Tree = dict[str, Any]  # Nested dictionaries of arrays.


def save(path: pathlib.Path, tree: Tree, notes: dict[str, Any] | None = None) -> None:
    """Writes a new checkpoint, with JSON `notes`. It appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # NumPy arrays record no devices, so any machine can load them.
    ocp.save(path.resolve(), jax.device_get(tree), custom_metadata=notes)


def load(path: pathlib.Path) -> tuple[Tree, dict[str, Any]]:
    """Returns a checkpoint's NumPy arrays and its notes."""
    try:
        tree: Any = ocp.load(path.resolve())
        notes: Any = ocp.metadata(path.resolve()).custom_metadata
    except Exception as error:  # Orbax and TensorStore report damage in many ways.
        raise UserError(
            f"the checkpoint {path} is damaged; remove it to compute it again"
        ) from error
    return tree, notes or {}


def cached(path: pathlib.Path, compute: Callable[[], Tree]) -> Tree:
    """Returns the tree at `path`, which is computed first if it is missing.

    The result always comes from disk, so a first run and a repeated one see the same values.
    """
    if not path.exists():
        save(path, compute())
    return load(path)[0]


def steps(folder: pathlib.Path) -> list[pathlib.Path]:
    """Returns the finished checkpoints that are numbered in `folder`, oldest first."""
    return sorted((p for p in folder.glob("*") if p.name.isdecimal()), key=lambda p: int(p.name))


def save_step(folder: pathlib.Path, step: int, tree: Tree, notes: dict[str, Any]) -> None:
    """Writes a numbered checkpoint, then removes older and unfinished ones."""
    save(folder / str(step), tree, notes)
    for path in folder.iterdir():
        if path.is_dir() and path.name != str(step):
            shutil.rmtree(path)
