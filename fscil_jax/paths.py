"""A path as a user typed it, as the path types that the package uses; and a safe write."""

import os
import pathlib
import re
import tempfile

from etils import epath

from fscil_jax.errors import UserError, require

PathLike = str | os.PathLike[str]


def expanded(given: PathLike) -> pathlib.Path:
    """Returns the path with `~` expanded. A name such as `~draft`, which is no user's, stays."""
    path = pathlib.Path(os.path.expanduser(given))  # noqa: PTH111
    return path.absolute() if str(path).startswith("~") else path  # So it is not expanded twice.


def as_path(given: PathLike) -> epath.Path:
    """Returns the path of a model or a run."""
    is_bucket = re.match(r"(gs|s3|az)://", os.fspath(given))
    require(not is_bucket, f"{given} is in a bucket, and those are not supported; give a folder")
    text = str(expanded(given))
    # epath takes a real folder such as /gs/home for a bucket. A second slash names the same folder.
    return epath.Path("/" + text if re.match(r"/(gs|s3|az)(/|$)", text) else text)


def replace(path: pathlib.Path, content: bytes) -> None:
    """Writes a file that appears whole, or leaves the one that was there."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial") as folder:
            partial = pathlib.Path(folder, "partial")
            partial.write_bytes(content)
            partial.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error
