"""The training losses of a run: `metrics.jsonl`, and TensorBoard's events if asked for."""

import contextlib
import importlib.util
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from etils import epath

from fscil_jax.errors import require
from fscil_jax.hardware import hosts
from fscil_jax.paths import in_bucket

Log = Callable[[str, list[dict[str, Any]]], None]  # Takes a stage's name and its new rows.
_UPLOAD_EVERY = 30.0  # Seconds.


def discard(stage: str, rows: list[dict[str, Any]]) -> None:
    """The log that keeps nothing."""


def require_tensorboard() -> None:
    """Raises unless events can be written."""
    message = '--tensorboard needs the extra: pip install "fscil-jax[tensorboard]"'
    require(importlib.util.find_spec("tensorboardX"), message)


@contextlib.contextmanager
def start(folder: epath.Path, tensorboard: bool) -> Iterator[Log]:
    """Yields an empty log. Every stage logs its whole history, so resuming repeats no line."""
    if not hosts.is_first():
        yield discard
        return
    with contextlib.ExitStack() as stack:
        append = stack.enter_context(_appending(folder / "metrics.jsonl"))
        if tensorboard:
            import tensorboardX

            writer = tensorboardX.SummaryWriter(str(folder / "tensorboard"), purge_step=0)
            stack.enter_context(writer)

        def log(stage: str, rows: list[dict[str, Any]]) -> None:
            append("".join(json.dumps({"stage": stage, **row}) + "\n" for row in rows))
            for row in rows if tensorboard else ():
                for name in row.keys() - {"step"}:
                    writer.add_scalar(f"{stage}/{name}", row[name], row["step"])

        yield log


@contextlib.contextmanager
def _appending(path: epath.Path) -> Iterator[Callable[[str], None]]:
    """Empties a file, and yields what adds to it. A bucket's object can only be written anew."""
    path.write_text("")
    parts, written = [], time.monotonic()

    def append(text: str) -> None:
        with path.open("a") as file:
            file.write(text)

    def rewrite(text: str) -> None:
        nonlocal written
        parts.append(text)
        if time.monotonic() - written > _UPLOAD_EVERY:
            path.write_text("".join(parts))
            written = time.monotonic()

    try:
        yield rewrite if in_bucket(path) else append
    finally:
        if parts:
            path.write_text("".join(parts))


def read(folder: epath.Path) -> list[dict[str, Any]]:
    """Returns the rows of `metrics.jsonl`."""
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
