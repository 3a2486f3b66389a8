"""Finished runs, read from their folders. This module does not load JAX."""

import dataclasses
import json
import logging
import re
from collections.abc import Iterator
from typing import Any

from etils import epath

from fscil_jax.errors import UserError, printable, require
from fscil_jax.paths import PathLike, as_path, resolved

MARKER = "data_sha256"  # The key of config.json that is not a setting.
SWEEP = ".sweep"  # Marks a folder whose runs share its checkpoints and its lock.


@dataclasses.dataclass(frozen=True)
class Finished:
    """What a finished run left in its folder."""

    path: epath.Path
    settings: dict[str, Any]
    data_sha256: str
    results: dict[str, Any]


def tuples(value: Any) -> Any:
    """Returns settings that were read from JSON, which turns their tuples into lists."""
    if isinstance(value, dict):
        return {key: tuples(item) for key, item in value.items()}
    return tuple(map(tuples, value)) if isinstance(value, list) else value


def finished(folder: PathLike) -> Finished:
    """Returns the run in `folder`."""
    path = as_path(folder)
    path = path.parent if path.name == "results.json" else path
    require((path / "results.json").exists(), f"{path} is not a finished run: no results.json")
    try:
        settings = tuples(json.loads((path / "config.json").read_bytes()))
        results = json.loads((path / "results.json").read_bytes())
        require(results["methods"] and "encoders" in results, f"{path} is outdated; run it again")
        return Finished(path, settings, settings.pop(MARKER), results)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(path) from error


def damaged(path: epath.Path) -> UserError:
    """Returns the error for a run whose files cannot be understood."""
    return UserError(f"config.json or results.json in {path} is damaged")


def home(path: epath.Path) -> epath.Path:
    """Returns the folder with a run's checkpoints and lock: its sweep's, or else its own."""
    parent = resolved(path).parent
    return parent if (parent / SWEEP).exists() else path


def folders_of_runs(folder: PathLike) -> list[epath.Path]:
    """Returns a run's own folder, or else the finished runs up to two levels below `folder`."""
    path = as_path(folder)
    if _is_run(path) or not path.is_dir():
        return [path]
    found = []
    for run in _runs_below(path, levels=2):
        if (run / "results.json").exists():
            found.append(run)
        else:
            message = printable(f"{run} is left out: it has no results.json")
            logging.getLogger("fscil_jax").warning("%s", message)
    require(found, f"{path} is not a finished run, and holds none: no results.json")
    return found


def _is_run(path: epath.Path) -> bool:
    return (path / "results.json").exists() or (path / "config.json").exists()


def _runs_below(path: epath.Path, levels: int) -> Iterator[epath.Path]:
    for child in sorted(path.iterdir(), key=_numbers_in_order):
        if child.name.startswith(".") or not child.is_dir():
            continue
        if _is_run(child):
            yield child
        elif levels > 1:
            yield from _runs_below(child, levels - 1)


def _numbers_in_order(path: epath.Path) -> list[Any]:
    """A key that sorts "epochs=5" before "epochs=20"."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", path.name)
    return [[float(part) if index % 2 else part for index, part in enumerate(parts)], path.name]
