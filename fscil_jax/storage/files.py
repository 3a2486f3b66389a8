"""Making, moving and removing files, in a folder or a bucket, so that a kill loses nothing.

In a folder a rename is one step. A bucket has no rename and no empty folder, but each of its
objects appears whole. So there a checkpoint counts once its `CHECKSUMS` exists, and that file is
written last and removed first.
"""

import concurrent.futures
import contextlib
import os
from collections.abc import Callable, Iterator

from etils import epath

from fscil_jax.paths import in_bucket

CHECKSUMS = "checksums.json"


def names_below(folder: epath.Path, prefix: str = "") -> Iterator[str]:
    """Yields the relative names of all the files in a folder and its sub-folders."""
    if in_bucket(folder):  # One request lists them all.
        import fsspec

        client, root = fsspec.url_to_fs(os.fspath(folder))
        yield from (name.removeprefix(root + "/") for name in client.find(root))
        return
    for path in folder.iterdir():
        name = prefix + path.name
        yield from names_below(path, name + "/") if path.is_dir() else [name]


def make_folder(path: epath.Path) -> None:
    """Makes a folder, with its parents, unless it exists."""
    if not in_bucket(path):
        path.mkdir(parents=True, exist_ok=True)


def write(path: epath.Path, content: bytes, partial: epath.Path | None = None) -> None:
    """Replaces a file in one step. In a folder, the content first goes to the file `partial`."""
    if in_bucket(path):
        path.write_bytes(content)
        return
    partial = partial or path.with_name(path.name + ".partial")
    partial.write_bytes(content)
    flush(partial)
    partial.replace(path)
    flush_folder(path.parent)


def move(source: epath.Path, target: epath.Path) -> None:
    """Moves a file or a folder. In a bucket a kill may leave both, but never neither."""
    if not in_bucket(source):
        source.replace(target)
    elif source.is_dir():
        copy_folder(source, target, list(names_below(source)))
        remove_folder(source)
    else:
        target.write_bytes(source.read_bytes())
        source.unlink()


def copy_folder(source: epath.Path, target: epath.Path, names: list[str]) -> None:
    """Copies these files into a bucket."""

    def copy(name: str) -> None:
        (target / name).write_bytes((source / name).read_bytes())

    commits = sorted(name for name in names if name.endswith(CHECKSUMS))
    _for_each(copy, [name for name in names if name not in commits])
    for name in commits:  # In order, so a model's encoder is there before its state.
        copy(name)


def remove_files(folder: epath.Path, names: list[str]) -> None:
    """Removes these files from a bucket."""
    commits = sorted((name for name in names if name.endswith(CHECKSUMS)), reverse=True)
    for name in commits:
        (folder / name).unlink()
    _for_each(lambda name: (folder / name).unlink(), [n for n in names if n not in commits])


def remove_folder(path: epath.Path) -> None:
    """Removes a folder if it exists, so that no kill leaves half a checkpoint that counts."""
    if not path.exists():
        return
    if in_bucket(path):
        remove_files(path, list(names_below(path)))
        return
    doomed = path.with_name(path.name.removesuffix(".partial") + ".partial")
    if doomed != path:
        doomed.rmtree(missing_ok=True)
        path.replace(doomed)
    doomed.rmtree()


def flush(path: epath.Path, mode: int = os.O_RDWR) -> None:
    """Waits until a file is on the disk."""
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_folder(folder: epath.Path) -> None:
    """Waits until the names in a folder are on the disk."""
    with contextlib.suppress(OSError):  # Not every file system can.
        flush(folder, os.O_RDONLY)


def _for_each(request: Callable[[str], object], names: list[str]) -> None:
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(request, names))
