"""The files of a pretrained network: in a local folder, or on the Hugging Face Hub."""

import json
import pathlib
import re
from typing import Any, NamedTuple

from fscil_jax.errors import UserError, require
from fscil_jax.paths import as_path, expanded

CONFIG, WEIGHTS = "config.json", "model.safetensors"
PICKLES = (".bin", ".pth", ".pt", ".ckpt", ".pkl", ".tar")
CONVERSION = (
    "only safetensors files are read, since loading a .pth or .bin file can run code; to convert "
    "one, load it in PyTorch and call transformers' model.save_pretrained(FOLDER) or "
    "timm.models.save_for_hf(model, FOLDER, safe_serialization=True)"
)


class DownloadError(UserError):
    """The Hub did not give a file, and did not say that there is none."""


class Repository(NamedTuple):
    """A repository on the Hub at one commit, or a folder that stands in for it."""

    name: str
    revision: str  # It is empty for a folder whose commit is not known.
    folder: pathlib.Path | None = None

    def find(self, file: str) -> pathlib.Path | None:
        """Returns the file's path, or None if there is no such file. It may be downloaded."""
        if self.folder is None:
            return _download(self.name, self.revision, file)
        return self.folder / file if (self.folder / file).is_file() else None

    def read(self, file: str) -> Any:
        """Returns a JSON file's value, or None if there is no such file."""
        if (path := self.find(file)) is None:
            return None
        try:
            return json.loads(path.read_bytes())
        except (ValueError, OSError, RecursionError) as error:
            raise UserError(f"cannot read {path} as JSON: {error}") from error


def on_the_hub(name: str, revision: str) -> Repository:
    """Returns the repository at the commit that a branch, a tag or a commit's hash stands for."""
    require(
        re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name, re.ASCII),
        f"there is no folder {name!r}, and a repository's name is like timm/resnet50.a1_in1k",
    )
    config = _download(name, revision or "main", CONFIG)
    if config is None:
        raise UserError(f"{name} has no {CONFIG}, as timm and transformers write it; {CONVERSION}")
    return Repository(name, _commit_of(config.parent))


def local(name: str, given: str) -> Repository:
    """Returns the folder that `given` is, or that holds the file `given`."""
    path = expanded(given)
    require(path.exists(), f"there is no {given}")
    folder = path if path.is_dir() else path.parent
    return Repository(name, _commit_of(folder), folder)


def require_no_pickle(given: str) -> None:
    """Raises if the path names a file that PyTorch pickled."""
    path = as_path(given)
    is_pickle = path.suffix.lower() in PICKLES and not path.is_dir()
    require(not is_pickle, f"cannot read {given}: {CONVERSION}")


def _commit_of(folder: pathlib.Path) -> str:
    """Returns the commit of a folder in the Hub's cache, which names it so."""
    return folder.name if folder.parent.name == "snapshots" else ""


def _download(name: str, revision: str, file: str) -> pathlib.Path | None:
    """Asks the cache first, so a repeated run needs no network and gets the same commit."""
    import huggingface_hub  # Slow to import, and a saved model does not need it.
    from huggingface_hub import errors

    try:
        cached = huggingface_hub.try_to_load_from_cache(name, file, revision=revision)
        if cached is not None:  # Anything but a path records that the Hub has no such file.
            return pathlib.Path(cached) if isinstance(cached, str) else None
        return pathlib.Path(huggingface_hub.hf_hub_download(name, file, revision=revision))
    except Exception as error:  # The hub's client has no common type for its failures.
        is_unreachable = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not is_unreachable:
            return None
        raise DownloadError(
            f"cannot download {name} ({type(error).__name__} for {file} at {revision}); check "
            "the name, or put its JSON and safetensors files in a folder, and give that folder "
            "as the encoder's weights"
        ) from error
