"""A run's folder: its lock, and the outputs of the current settings and of earlier ones."""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from typing import Any

from etils import epath

from fscil_jax import progress
from fscil_jax.errors import UserError, printable, require
from fscil_jax.hardware import hosts
from fscil_jax.hashing import fingerprint
from fscil_jax.storage import files, locks, runs

# config.json records which settings made the other outputs, so it leaves last and arrives first.
_OUTPUTS = ("model", "analyses", "metrics.jsonl", "report.html", "results.json", "config.json")


class Busy(UserError):
    """Another process holds the folder's lock."""


def write_text(path: epath.Path, text: str) -> None:
    """Replaces `path` in one step."""
    files.write(path, text.encode(errors="replace"))


def write_json(path: epath.Path, value: Any) -> None:
    """Replaces `path` in one step. A list of numbers takes one line."""
    text = json.dumps(value, indent=2, allow_nan=False)
    # JSON's strings hold no line break, so this matches no part of one.
    text = re.sub(r"\[\n([-+.,e\d\s]+)\]", lambda found: f"[{' '.join(found[1].split())}]", text)
    write_text(path, text + "\n")


def start_sweep(path: epath.Path) -> None:
    """Makes the folder of a sweep, unless it is one."""
    if not (path / runs.SWEEP).exists():
        require(path.is_dir() or not path.exists(), f"the workdir {path} is a file")
        held = [entry.name for entry in path.iterdir()] if path.exists() else []
        require(
            all(name.startswith(".") for name in held),
            f"{path} holds other files; a sweep needs a new or an empty --workdir",
        )
        files.make_folder(path)
        (path / runs.SWEEP).touch()


@contextlib.contextmanager
def locked(path: epath.Path) -> Iterator[None]:
    """Keeps other runs out of the first host's folder, which is made if it is missing."""

    def take() -> None:
        require(path.is_dir() or not path.exists(), f"the workdir {path} is a file")
        require(not (path / runs.SWEEP).exists(), f"{path} holds a sweep; choose another --workdir")
        _recorded(path)  # Refuse someone else's folder before leaving a lock file in it.
        files.make_folder(path)
        shared = runs.home(path)
        if not held.enter_context(locks.held(shared, wait=False)):
            raise Busy(f"another run is using {shared}; wait for it to end, or use another folder")

    with contextlib.ExitStack() as held:
        hosts.once(take)
        yield


def switch_to(path: epath.Path, config: dict[str, Any], data_sha256: str) -> None:
    """Moves the outputs of other settings or data to `earlier/<hash>`, and brings these back."""
    record = {**config, runs.MARKER: data_sha256}

    def switch() -> None:
        previous = _recorded(path)
        if previous is not None and fingerprint(previous) != fingerprint(record):
            _move_outputs(path, _archive(path, previous))
        write_json(path / "config.json", record)
        if (archive := _archive(path, record)).exists():
            _move_outputs(archive, path)
            # The user's own files stay where they are. In a bucket, an empty folder is gone.
            if archive.exists() and not any(archive.iterdir()):
                archive.rmdir()

    hosts.once(switch)


def has_other_results(path: epath.Path, methods: dict[str, Any]) -> bool:
    """Returns whether the folder holds a finished run whose accuracies are not these."""
    try:
        return not _same_accuracies(runs.finished(path).results["methods"], methods)
    except UserError:
        return False
    except (LookupError, TypeError, AttributeError):  # Entries of another shape.
        return True


def set_results_aside(path: epath.Path, target: epath.Path) -> None:
    """Moves the results, the report and the analyses, and tells the user where to."""
    files.make_folder(target)
    files.write(target / "config.json", (path / "config.json").read_bytes())
    for name in ("analyses", "report.html", "results.json"):
        if (path / name).exists():
            files.move(path / name, target / name)
    progress.log.warning("%s", printable(f"the previous results differ, and are now in {target}"))


def _same_accuracies(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Returns whether two runs' "methods" agree. A run may lack the lists of each draw."""

    def agree(one: dict[str, Any], other: dict[str, Any]) -> bool:
        draws, others = one["draws"], other["draws"]
        same_draws = all(draws[key] == others[key] for key in draws.keys() & others.keys())
        return same_draws and one | {"draws": None} == other | {"draws": None}

    return first.keys() == second.keys() and all(agree(first[n], second[n]) for n in first)


def _recorded(path: epath.Path) -> dict[str, Any] | None:
    """Returns the settings of the outputs in `path`, if it has any."""
    present = [name for name in _OUTPUTS if (path / name).exists()]
    if not present:
        return None
    with contextlib.suppress(FileNotFoundError, ValueError):
        record = json.loads((path / "config.json").read_bytes())
        if isinstance(record, dict) and runs.MARKER in record:
            return record
    raise UserError(f"{path / present[0]} does not belong to a run; choose another --workdir")


def _archive(path: epath.Path, record: dict[str, Any]) -> epath.Path:
    return path / "earlier" / fingerprint(record)[:16]


def _move_outputs(source: epath.Path, target: epath.Path) -> None:
    files.make_folder(target)
    if (source / "model").exists():
        if (target / "model").exists():  # Someone made another one there.
            move_model(target / "model", target / f"model-{time.time_ns()}")
        move_model(source / "model", target / "model")
    for name in _OUTPUTS[1:]:
        if (source / name).exists():
            files.move(source / name, target / name)


def move_model(source: epath.Path, target: epath.Path) -> None:
    """Moves a model, and tells the user where to."""
    files.make_folder(target.parent)
    locks.move(source, target)
    message = f"moved the model {source}, with any classes that were added to it, to {target}"
    progress.log.warning("%s", printable(message))
