"""Pytrees on disk. This is the only module that calls Orbax."""

import contextlib
import json
import pathlib
import shutil
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import orbax.checkpoint.experimental.v1 as ocp

from fscil_jax.errors import require

Tree = dict[str, Any]  # Nested dictionaries of arrays.


def save(path: pathlib.Path, tree: Tree, notes: dict[str, Any] | None = None) -> None:
    """Writes a new checkpoint, with JSON `notes`. It appears whole or not at all."""
    with whole(path) as partial:
        # NumPy arrays record no devices, so any machine can load them.
        ocp.save(partial / "arrays", jax.device_get(tree))
        (partial / "notes.json").write_text(json.dumps(notes or {}))
        files = (file for file in partial.rglob("*") if file.is_file())
        checksums = {file.relative_to(partial).as_posix(): _checksum(file) for file in files}
        (partial / "checksums.json").write_text(json.dumps(checksums))


def load(path: pathlib.Path) -> tuple[Tree, dict[str, Any]]:
    """Returns a checkpoint's NumPy arrays and its notes."""
    # Orbax reads in the background, and meets damage with a traceback per array.
    try:
        checksums = json.loads((path / "checksums.json").read_bytes())
        intact = all(_checksum(path / name) == value for name, value in checksums.items())
    except (FileNotFoundError, ValueError):
        intact = False
    require(intact, f"the checkpoint {path} is damaged; restore it, or remove it and run again")
    tree: Any = ocp.load(path.resolve() / "arrays")
    return tree, json.loads((path / "notes.json").read_bytes())


@contextlib.contextmanager
def whole(path: pathlib.Path) -> Iterator[pathlib.Path]:
    """Yields an empty folder, which becomes `path` in one step if the block finishes."""
    partial = path.resolve().with_name(path.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    partial.rename(path)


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


def _checksum(file: pathlib.Path) -> int:
    return zlib.crc32(file.read_bytes())
