"""A path as a user typed it, as the path types that the package uses; and a safe write."""

import functools
import os
import pathlib
import re
import tempfile

from etils import epath

from fscil_jax.errors import UserError, one_line, require

PathLike = str | os.PathLike[str]


def in_bucket(path: PathLike) -> bool:
    """Returns whether the path is the address of an object store, such as gs://bucket/run."""
    return bool(re.match(r"(gs|s3|az)://", os.fspath(path)))


def expanded(given: PathLike) -> pathlib.Path:
    """Returns the path with `~` expanded. A name such as `~draft`, which is no user's, stays."""
    require(not in_bucket(given), f"{given} must be a local path; a bucket holds runs and models")
    path = pathlib.Path(os.path.expanduser(given))  # noqa: PTH111
    return path.absolute() if str(path).startswith("~") else path  # So it is not expanded twice.


def as_path(given: PathLike) -> epath.Path:
    """Returns the path of a model or a run, which is a folder or in a Google Cloud bucket."""
    text = os.fspath(given)
    if in_bucket(text):
        found = re.match(r"gs://([^/]+)/+[^/]", text)
        if not found:
            raise UserError(f"cannot use {text}: give a folder, or gs://BUCKET/NAME")
        # Object stores take these for patterns, and would read or remove other objects.
        require(not {*text} & {*"*?[]#"}, f"{text} must have none of the characters *?[]#")
        _require_bucket(found[1])
        return epath.Path(text)
    text = str(expanded(given))
    # epath takes a real folder such as /gs/home for a bucket. A second slash names the same folder.
    return epath.Path("/" + text if re.match(r"/(gs|s3|az)(/|$)", text) else text)


def resolved(given: PathLike) -> epath.Path:
    """Returns one spelling for all paths to the same run or model."""
    path = as_path(given)
    return path if in_bucket(path) else as_path(os.path.realpath(path))


@functools.cache
def _require_bucket(name: str) -> None:
    import fsspec  # Slow to import.

    # A cached listing would hide what other processes write.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    try:
        next(epath.Path(f"gs://{name}").iterdir(), None)
    except Exception as error:  # Each layer of the client has errors of its own.
        reason = "it does not exist" if isinstance(error, FileNotFoundError) else one_line(error)
        raise UserError(f"cannot open the bucket {name}: {reason}") from error


def replace(path: pathlib.Path, content: bytes) -> None:
    """Writes a file that appears whole, or leaves the one that was there."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial") as folder:
            partial = pathlib.Path(folder, "partial")
            partial.write_bytes(content)
            partial.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error
