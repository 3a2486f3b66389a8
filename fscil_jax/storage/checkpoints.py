"""Pytrees on disk. This is the only module that calls Orbax."""

import asyncio
import contextlib
import json
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as orbax
from etils import epath
from orbax.checkpoint import type_handlers

from fscil_jax import cluster
from fscil_jax.errors import UserError, require

Tree = dict[str, Any]  # Nested dictionaries of arrays.
PathLike = str | os.PathLike[str]


def save(path: PathLike, tree: Tree, notes: dict[str, Any] | None = None) -> None:
    """Writes a new checkpoint, with JSON `notes`. It appears whole or not at all."""
    # NumPy arrays record no devices, so any machine can load them.
    arrays = orbax.args.PyTreeSave(jax.device_get(tree))
    with whole(path) as partial:
        try:
            _checkpointer().save(partial / "arrays", orbax.args.Composite(state=arrays))
        except (ValueError, RuntimeError) as error:  # How TensorStore reports a full disk.
            reason = str(error).partition(" [")[0].rpartition(": ")[2]
            raise UserError(f"cannot write {path}: {reason}") from error
        for name in _files(partial):
            if name.endswith("commit_success.txt"):  # It holds a path, and models get shared.
                (partial / name).write_text("")
        (partial / "notes.json").write_text(json.dumps(notes or {}))
        checksums = {name: _checksum(partial / name) for name in _files(partial)}
        (partial / "checksums.json").write_text(json.dumps(checksums))
        if "://" not in str(partial):  # The rename must not reach the disk before the files do.
            for name in _files(partial):
                with open(partial / name, "rb+") as file:  # noqa: PTH123
                    os.fsync(file.fileno())


def load(folder: PathLike) -> tuple[Tree, dict[str, Any]]:
    """Returns a checkpoint's NumPy arrays and its notes."""
    path = epath.Path(folder)
    # Orbax reads in the background, and meets damage with a traceback per array.
    try:
        checksums = dict(json.loads((path / "checksums.json").read_bytes()))
        intact = checksums and all(_checksum(path / n) == value for n, value in checksums.items())
    except (FileNotFoundError, ValueError, TypeError):
        intact = False
    require(intact, f"the checkpoint {path} is damaged; restore it, or remove it and run again")
    arrays = orbax.args.Composite(state=orbax.args.PyTreeRestore())
    return _checkpointer().restore(path.resolve() / "arrays", arrays).state, notes(path)


def notes(path: epath.Path) -> dict[str, Any]:
    """Returns a checkpoint's notes without checking it, and none if they cannot be read."""
    try:
        return dict(json.loads((path / "notes.json").read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


@contextlib.contextmanager
def whole(folder: PathLike) -> Iterator[epath.Path]:
    """Yields an empty folder, which becomes `folder` in one step if the block finishes."""
    path = epath.Path(folder).resolve()
    partial = path.with_name(path.name + ".partial")
    partial.rmtree(missing_ok=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.rmtree(missing_ok=True)


def cached(path: epath.Path, compute: Callable[[], Tree]) -> Tree:
    """Returns the tree at `path`, which all hosts compute first if it is missing.

    The result always comes from disk, so a first run and a repeated one see the same values.
    """
    if not path.exists():
        tree = compute()
        cluster.once(lambda: save(path, tree))
    return load(path)[0]


def steps(folder: PathLike) -> list[epath.Path]:
    """Returns the finished checkpoints that are numbered in `folder`, oldest first."""
    entries = epath.Path(folder).iterdir() if epath.Path(folder).is_dir() else ()
    return sorted((p for p in entries if p.name.isdecimal()), key=lambda p: int(p.name))


def save_step(folder: PathLike, step: int, tree: Tree, notes: dict[str, Any]) -> None:
    """Writes a numbered checkpoint, then removes older and unfinished ones."""
    save(epath.Path(folder) / str(step), tree, notes)
    for path in epath.Path(folder).iterdir():
        if path.name.removesuffix(".partial").isdecimal() and path.name != str(step):
            path.rmtree()


class _Arrays(type_handlers.NumpyHandler):
    """Lets all reads or writes end before it reports that one has failed.

    Orbax abandons the others, which then print tracebacks, or refill a discarded folder.
    """

    async def _background_serialize(self, *args: Any, **kwargs: Any) -> None:
        try:
            await super()._background_serialize(*args, **kwargs)
        finally:  # This event loop runs nothing but these writes.
            writes = asyncio.all_tasks() - {asyncio.current_task()}
            await asyncio.gather(*writes, return_exceptions=True)

    async def deserialize(self, infos: Any, args: Any = None) -> list[np.ndarray]:
        read = super().deserialize
        reads = [asyncio.create_task(read([info])) for info in infos]
        await asyncio.gather(*reads, return_exceptions=True)
        return [done.result()[0] for done in reads]


def _checkpointer() -> orbax.Checkpointer:
    """Returns a reader and writer that does not wait for other hosts."""
    host = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(host, {host}, f"host{host}")
    leaves = type_handlers.create_type_handler_registry(
        (np.ndarray, _Arrays()),
        (jax.Array, type_handlers.ArrayHandler()),
        (str, type_handlers.StringHandler()),
        *((scalar, type_handlers.ScalarHandler()) for scalar in (int, float, bytes, np.number)),
    )
    arrays = orbax.PyTreeCheckpointHandler(
        use_zarr3=True, multiprocessing_options=alone, type_handler_registry=leaves
    )
    options = orbax.CompositeOptions(multiprocessing_options=alone)
    handler = orbax.CompositeCheckpointHandler(composite_options=options, state=arrays)
    return orbax.Checkpointer(handler, multiprocessing_options=alone)


def _files(folder: epath.Path, prefix: str = "") -> Iterator[str]:
    for path in folder.iterdir():
        name = prefix + path.name
        yield from _files(path, name + "/") if path.is_dir() else [name]


def _checksum(file: epath.Path) -> int:
    return zlib.crc32(file.read_bytes())
