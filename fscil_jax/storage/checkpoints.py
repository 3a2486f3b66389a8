"""Checkpoints: a tree of arrays, JSON notes, and a checksum of every file."""

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from etils import epath

from fscil_jax.errors import UserError
from fscil_jax.hardware import hosts
from fscil_jax.paths import PathLike, as_path
from fscil_jax.storage import arrays
from fscil_jax.storage.arrays import Tree


def save(path: PathLike, tree: Tree, notes: dict[str, Any] | None = None) -> None:
    """Writes a new checkpoint. It appears whole, after it has been read back, or not at all."""
    tree = jax.device_get(tree)
    try:
        with _whole(as_path(path)) as partial:
            arrays.write(partial / "arrays", tree)
            for name in _files(partial):
                if name.endswith("commit_success.txt"):  # It holds a path, and models get shared.
                    (partial / name).write_text("")
            (partial / "notes.json").write_text(json.dumps(notes or {}))
            sums = {n: zlib.crc32((partial / n).read_bytes()) for n in _files(partial)}
            (partial / "checksums.json").write_text(json.dumps(sums))
            if not _reads_back(partial, tree):
                raise OSError("what was written could not be read back")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


def load(folder: PathLike, with_arrays: bool = True) -> tuple[Tree, dict[str, Any]]:
    """Returns a checkpoint's NumPy arrays and its notes. Without arrays, they need only exist."""
    path = as_path(folder)
    try:
        files = {}
        for name, checksum in checksums(path).items():
            if name.startswith("arrays/") and not with_arrays:
                (path / name).stat()
                continue
            content = files[name.removeprefix("arrays/")] = (path / name).read_bytes()
            if zlib.crc32(content) != checksum:
                raise ValueError(f"{name} has the wrong checksum")
        return arrays.read(files) if with_arrays else {}, json.loads(files["notes.json"])
    except (FileNotFoundError, ValueError, TypeError, KeyError) as error:
        advice = "restore it, or remove it and run again"
        raise UserError(f"the checkpoint {path} is damaged; {advice}") from error


def checksums(path: epath.Path) -> dict[str, int]:
    """Returns the CRC-32 that each file had when it was written."""
    return dict(json.loads((path / "checksums.json").read_bytes()))


def was_copied_over(path: epath.Path) -> bool:
    """Returns whether another checkpoint's arrays lie among this one's."""
    return any(name.split("/")[-2:-1] == ["d"] for name in {*_files(path)} - {*checksums(path)})


def notes(path: epath.Path) -> dict[str, Any]:
    """Returns a checkpoint's notes without checking it, and none if they cannot be read."""
    try:
        return dict(json.loads((path / "notes.json").read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def cached(path: epath.Path, compute: Callable[[], Tree]) -> Tree:
    """Returns the tree at `path`, which all hosts compute first if it is missing.

    The result always comes from disk, so a first run and a repeated one see the same values.
    """
    if not path.exists():
        tree = compute()
        hosts.once(lambda: save(path, tree))
    return load(path)[0]


def steps(folder: PathLike) -> list[epath.Path]:
    """Returns the finished checkpoints that are numbered in `folder`, oldest first."""
    entries = as_path(folder).iterdir() if as_path(folder).is_dir() else ()
    return sorted((p for p in entries if p.name.isdecimal()), key=lambda p: int(p.name))


def save_step(folder: PathLike, step: int, tree: Tree, notes: dict[str, Any]) -> None:
    """Writes a numbered checkpoint, then removes older and unfinished ones."""
    save(as_path(folder) / str(step), tree, notes)
    for path in as_path(folder).iterdir():
        if path.name.removesuffix(".partial").isdecimal() and path.name != str(step):
            path.rmtree()


def flush_folder(folder: epath.Path) -> None:
    """Waits until the names in a folder are on the disk."""
    with contextlib.suppress(OSError):  # Not every file system can.
        _flush(folder, os.O_RDONLY)


@contextlib.contextmanager
def _whole(path: epath.Path) -> Iterator[epath.Path]:
    """Yields an empty folder, which becomes `path` in one step if the block finishes."""
    partial = path.with_name(path.name + ".partial")
    partial.rmtree(missing_ok=True)
    try:
        partial.mkdir(parents=True)
        yield partial
        # After a power cut, the rename must not be on the disk without the files, nor the
        # removal of an older checkpoint without the rename.
        for name in _files(partial):
            _flush(partial / name, os.O_RDWR)
        partial.replace(path)
        flush_folder(path.parent)
    finally:
        with contextlib.suppress(OSError):  # It must not hide why the block failed.
            partial.rmtree(missing_ok=True)


def _flush(path: epath.Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _reads_back(path: epath.Path, tree: Tree) -> bool:
    def contents(tree: Tree) -> list[int]:
        return sorted(zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(tree))

    try:
        return contents(load(path)[0]) == contents(tree)
    except UserError:
        return False


def _files(folder: epath.Path, prefix: str = "") -> Iterator[str]:
    for path in folder.iterdir():
        name = prefix + path.name
        yield from _files(path, name + "/") if path.is_dir() else [name]
