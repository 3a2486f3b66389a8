"""An album as JSON, beside files of vectors that are named by their content and never change.

A file holds only vectors that will be dropped together: those of present photos, or those that one
change of the history took out. So adding photos rewrites nothing, and no unused vector stays.
"""

import contextlib
import hashlib
import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from etils import epath

from fscil_jax.album import Album, Change, Edits, Photo
from fscil_jax.errors import UserError, require
from fscil_jax.storage.files import make_folder, write

Files = dict[str, list[str]]  # By a file's name, the hashes of its rows' photos.
_ROWS = 4096  # In a file, which bounds what a correction rewrites.


@contextlib.contextmanager
def saving(folder: epath.Path, album: Album, before: Files) -> Iterator[dict[str, Any]]:
    """Writes the vectors that `before` lacks, and yields the JSON for the block to save.

    If the block ends well, all other files are removed, those of an interrupted save among them.
    """
    try:
        files = _written(folder, album, before)
    except OSError as error:
        _keep_only(folder, before)
        raise UserError(f"cannot write {folder}: {error.strerror or error}") from error
    history = [{"summary": c.summary, "before": _to_rows(c.before)} for c in album.history]
    yield {"photos": _to_rows(album.photos), "history": history, "files": files}
    _keep_only(folder, files)


def load(folder: epath.Path, saved: dict[str, Any]) -> Album:
    """The inverse of `saving`."""
    vectors: dict[str, np.ndarray] = {}
    for name, keys in saved["files"].items():
        content = (folder / name).read_bytes() if (folder / name).exists() else b""
        require(
            _name(content) == name,
            f"the model's {folder / name} is damaged; restore it, or fit a new model",
        )
        vectors.update(zip(keys, np.load(io.BytesIO(content)), strict=True))

    def photos(rows: list[list[Any]]) -> dict[str, Any]:
        return {key: Photo._make([*row, vectors[key]]) if row else None for key, *row in rows}

    history = (Change(change["summary"], photos(change["before"])) for change in saved["history"])
    return Album(photos(saved["photos"]), tuple(history))


def _to_rows(photos: Edits) -> list[list[Any]]:
    return [[key, p.label, p.path, p.session] if p else [key] for key, p in photos.items()]


def _written(folder: epath.Path, album: Album, before: Files) -> Files:
    layers: list[Edits] = [*(change.before for change in album.history), album.photos]
    last_use = {key: i for i, layer in enumerate(layers) for key, photo in layer.items() if photo}
    files = {
        name: keys
        for name, keys in before.items()
        if keys[0] in last_use and len({last_use.get(key) for key in keys}) == 1
    }
    stored = {key for keys in files.values() for key in keys}
    for i, layer in enumerate(layers):
        new = [
            (k, p.vector) for k, p in layer.items() if p and last_use[k] == i and k not in stored
        ]
        for start in range(0, len(new), _ROWS):
            keys, vectors = zip(*new[start : start + _ROWS], strict=True)
            files[_write(folder, keys, np.stack(vectors))] = list(keys)
    return files


def _write(folder: epath.Path, keys: tuple[str, ...], vectors: np.ndarray) -> str:
    """Returns the name of a new file, which is on the disk and has been read back."""
    np.save(buffer := io.BytesIO(), vectors)
    content = buffer.getvalue() + " ".join(keys).encode()  # Two photos can have the same vector.
    path = folder / _name(content)
    make_folder(folder)
    write(path, content, partial=folder / "partial")
    if path.read_bytes() != content:
        raise OSError("what was written could not be read back")
    return path.name


def _name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:24]}.npy"


def _keep_only(folder: epath.Path, files: Files) -> None:
    for path in folder.iterdir() if folder.is_dir() else ():
        if path.name not in files and re.fullmatch(r"[0-9a-f]{24}\.npy|partial", path.name):
            path.unlink()
