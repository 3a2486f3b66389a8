"""Checkpoints: a tree of arrays, JSON notes, and a checksum of every file."""

import contextlib
import json
import tempfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from etils import epath

from fscil_jax.errors import UserError
from fscil_jax.hardware import hosts
from fscil_jax.paths import PathLike, as_path, in_bucket
from fscil_jax.storage import arrays, files
from fscil_jax.storage.arrays import Tree
from fscil_jax.storage.files import CHECKSUMS

_UNREADABLE = "what was written could not be read back"


def save(path: PathLike, tree: Tree, notes: dict[str, Any] | None = None) -> None:
    """Writes a new checkpoint. It appears whole, after it has been read back, or not at all."""
    tree, target = jax.device_get(tree), as_path(path)
    try:
        with (_uploaded if in_bucket(target) else _whole)(target) as partial:
            arrays.write(partial / "arrays", tree)
            for name in files.names_below(partial):
                if name.endswith("commit_success.txt"):  # It holds a path, and models get shared.
                    (partial / name).write_text("")
            (partial / "notes.json").write_text(json.dumps(notes or {}))
            sums = {n: zlib.crc32((partial / n).read_bytes()) for n in files.names_below(partial)}
            (partial / CHECKSUMS).write_text(json.dumps(sums))
            if not _reads_back(partial, tree):
                raise OSError(_UNREADABLE)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


def load(folder: PathLike, with_arrays: bool = True) -> tuple[Tree, dict[str, Any]]:
    """Returns a checkpoint's NumPy arrays and its notes. Without arrays, they need only exist."""
    path = as_path(folder)
    try:
        found = {}
        for name, checksum in checksums(path).items():
            if name.startswith("arrays/") and not with_arrays:
                (path / name).stat()
                continue
            content = found[name.removeprefix("arrays/")] = (path / name).read_bytes()
            if zlib.crc32(content) != checksum:
                raise ValueError(f"{name} has the wrong checksum")
        return arrays.read(found) if with_arrays else {}, json.loads(found["notes.json"])
    except (FileNotFoundError, ValueError, TypeError, KeyError) as error:
        advice = "restore it, or remove it and run again"
        raise UserError(f"the checkpoint {path} is damaged; {advice}") from error


def checksums(path: epath.Path) -> dict[str, int]:
    """Returns the CRC-32 that each file had when it was written."""
    return dict(json.loads((path / CHECKSUMS).read_bytes()))


def was_copied_over(path: epath.Path) -> bool:
    """Returns whether another checkpoint's arrays lie among this one's."""
    others = {*files.names_below(path)} - {*checksums(path)}
    return any(name.split("/")[-2:-1] == ["d"] for name in others)


def notes(path: epath.Path) -> dict[str, Any]:
    """Returns a checkpoint's notes without checking it, and none if they cannot be read."""
    try:
        return dict(json.loads((path / "notes.json").read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def is_saved(path: epath.Path) -> bool:
    """Returns whether a save to `path` has finished."""
    return (path / CHECKSUMS if in_bucket(path) else path).exists()


def cached(path: epath.Path, compute: Callable[[], Tree]) -> Tree:
    """Returns the tree that the first host has at `path`, or else that all hosts compute."""
    tree = hosts.once(lambda: load(path)[0] if is_saved(path) else None)
    if tree is None:
        computed = tree = compute()
        hosts.once(lambda: save(path, computed))
    return tree


def steps(folder: PathLike) -> list[epath.Path]:
    """Returns the finished checkpoints that are numbered in `folder`, oldest first."""
    path = as_path(folder)
    # A bucket's `is_dir` would take a lost connection for a missing folder.
    is_there = path.exists() if in_bucket(path) else path.is_dir()
    numbered = [step for step in path.iterdir() if step.name.isdecimal()] if is_there else []
    # In a folder, a step that is listed is whole, even if a writer has removed it since.
    finished = filter(is_saved, numbered) if in_bucket(path) else numbered
    return sorted(finished, key=lambda step: int(step.name))


def save_step(folder: PathLike, step: int, tree: Tree, notes: dict[str, Any]) -> None:
    """Writes a numbered checkpoint, then removes older and unfinished ones."""
    save(as_path(folder) / str(step), tree, notes)
    for path in list(as_path(folder).iterdir()):
        if path.name.removesuffix(".partial").isdecimal() and path.name != str(step):
            files.remove_folder(path)


@contextlib.contextmanager
def _uploaded(path: epath.Path) -> Iterator[epath.Path]:
    """Yields an empty local folder, which is copied into the bucket if the block finishes."""
    with tempfile.TemporaryDirectory() as scratch:
        yield (local := as_path(scratch))
        files.remove_folder(path)  # What a killed upload left.
        files.copy_folder(local, path, list(files.names_below(local)))
    try:
        load(path)
    except UserError as error:
        files.remove_folder(path)
        raise OSError(_UNREADABLE) from error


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
        for name in files.names_below(partial):
            files.flush(partial / name)
        partial.replace(path)
        files.flush_folder(path.parent)
    finally:
        with contextlib.suppress(OSError):  # It must not hide why the block failed.
            partial.rmtree(missing_ok=True)


def _reads_back(path: epath.Path, tree: Tree) -> bool:
    def contents(tree: Tree) -> list[int]:
        return sorted(zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(tree))

    try:
        return contents(load(path)[0]) == contents(tree)
    except UserError:
        return False
