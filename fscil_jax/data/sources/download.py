"""Checked downloads into the data folder."""

import contextlib
import pathlib

import pooch

from fscil_jax.errors import UserError


def download(url: str, sha256: str, target: pathlib.Path, instead: str) -> pathlib.Path:
    """Saves `url` as `target`, whole or not at all. `instead` tells the user what else to do."""
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=30)
    try:
        pooch.retrieve(url, f"sha256:{sha256}", target.name, target.parent, downloader=downloader)
    except OSError as error:
        raise UserError(f"cannot download {url} ({type(error).__name__}); {instead}") from error
    except ValueError as error:
        raise UserError(f"the download of {url} has the wrong checksum; {instead}") from error
    # Pooch leaves it readable by its owner alone. A data folder's readers should read it too.
    with contextlib.suppress(PermissionError):  # It is a colleague's file.
        target.chmod(target.parent.stat().st_mode & 0o666)
    return target
