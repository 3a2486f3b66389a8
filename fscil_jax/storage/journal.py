"""The training losses of a run: `metrics.jsonl`, and TensorBoard's events if asked for."""

import contextlib
import importlib.util
import json
from collections.abc import Callable, Iterator
from typing import Any

from etils import epath

from fscil_jax.errors import require
from fscil_jax.hardware import hosts

Log = Callable[[str, list[dict[str, Any]]], None]  # Takes a stage's name and its new rows.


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
    (folder / "metrics.jsonl").write_text("")
    with contextlib.ExitStack() as stack:
        if tensorboard:
            import tensorboardX

            writer = tensorboardX.SummaryWriter(str(folder / "tensorboard"), purge_step=0)
            stack.enter_context(writer)

        def log(stage: str, rows: list[dict[str, Any]]) -> None:
            with (folder / "metrics.jsonl").open("a") as file:
                file.write("".join(json.dumps({"stage": stage, **row}) + "\n" for row in rows))
            for row in rows if tensorboard else ():
                for name in row.keys() - {"step"}:
                    writer.add_scalar(f"{stage}/{name}", row[name], row["step"])

        yield log


def read(folder: epath.Path) -> list[dict[str, Any]]:
    """Returns the rows of `metrics.jsonl`."""
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
