"""A run's folder: stages stored under hashes, and the outputs of the current settings."""

import contextlib
import dataclasses
import hashlib
import json
import pathlib
import time
from collections.abc import Iterator
from typing import Any

import filelock
import numpy as np

from fscil_jax.errors import UserError, require

# config.json says whose the others are, so it is the last to leave and the first to arrive.
_OUTPUTS = ("model", "metrics.jsonl", "results.json", "config.json")
_MARKER = "data_sha256"


def fingerprint(*inputs: Any) -> str:
    """Returns a hash of settings (dataclasses and JSON values) and arrays."""

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            digest = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
            return [value.shape, str(value.dtype), digest]
        return [type(value).__name__, dataclasses.asdict(value)]

    return hashlib.sha256(json.dumps(inputs, default=encode, sort_keys=True).encode()).hexdigest()


def write_json(path: pathlib.Path, value: Any) -> None:
    """Replaces `path` in one step."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    partial.replace(path)


@dataclasses.dataclass(frozen=True)
class Workdir:
    """A folder that this process has claimed."""

    path: pathlib.Path

    def stage(self, name: str, *inputs: Any) -> pathlib.Path:
        """Returns where a stage is stored. Give it everything that its result depends on."""
        return self.path / "checkpoints" / f"{name}-{fingerprint(*inputs)[:16]}"

    def set_aside(self, output: pathlib.Path) -> None:
        """Moves an output that is about to be replaced into `earlier/`."""
        (self.path / "earlier").mkdir(exist_ok=True)
        output.rename(self.path / "earlier" / f"{output.name}-{time.time_ns()}")

    def log(self, rows: list[dict[str, Any]]) -> None:
        """Appends to `metrics.jsonl`."""
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)


@contextlib.contextmanager
def claim(path: pathlib.Path, config: dict[str, Any], data_sha256: str) -> Iterator[Workdir]:
    """Locks `path` for one run. Outputs of other settings or data move to `earlier/<hash>`."""
    record = {**config, _MARKER: data_sha256}
    require(path.is_dir() or not path.exists(), f"the workdir {path} is a file")
    _recorded(path)  # Refuse someone else's folder before leaving a lock file in it.
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"another run is using {path}; choose another --workdir") from error
    with lock:
        previous = _recorded(path)
        if previous is not None and fingerprint(previous) != fingerprint(record):
            _move_outputs(path, _archive(path, previous))
        write_json(path / "config.json", record)
        if (archive := _archive(path, record)).exists():
            _move_outputs(archive, path)
            with contextlib.suppress(OSError):  # The user's own files stay where they are.
                archive.rmdir()
        # Every stage logs its whole history, so resuming repeats no line.
        (path / "metrics.jsonl").write_text("")
        yield Workdir(path)


def _recorded(path: pathlib.Path) -> dict[str, Any] | None:
    """Returns the settings of the outputs in `path`, if it has any."""
    present = [name for name in _OUTPUTS if (path / name).exists()]
    if not present:
        return None
    with contextlib.suppress(FileNotFoundError, ValueError):
        record = json.loads((path / "config.json").read_bytes())
        if isinstance(record, dict) and _MARKER in record:
            return record
    raise UserError(f"{path / present[0]} does not belong to a run; choose another --workdir")


def _archive(path: pathlib.Path, record: dict[str, Any]) -> pathlib.Path:
    return path / "earlier" / fingerprint(record)[:16]


def _move_outputs(source: pathlib.Path, target: pathlib.Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in _OUTPUTS:
        if (source / name).exists():
            (source / name).replace(target / name)
