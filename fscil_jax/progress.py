"""Progress and timing for the shell. All of it goes to stderr."""

import collections
import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any

import tqdm

log = logging.getLogger("fscil_jax")


def bar(label: str, total: int, unit: str, done: int = 0) -> Any:
    """Returns a progress bar with an estimate of the time left."""
    quiet = not log.isEnabledFor(logging.INFO)
    return tqdm.tqdm(desc=label, total=total, initial=done, unit=unit, mininterval=1, disable=quiet)


class Stopwatch:
    """Adds up wall-clock seconds by name."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)

    @contextlib.contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start
