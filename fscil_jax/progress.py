"""Progress, time and memory, for the shell. All of it goes to stderr."""

import collections
import contextlib
import logging
import math
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import psutil
import tqdm

log = logging.getLogger("fscil_jax")


class _Lines:
    """A file that logs each state of a progress bar as a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            log.info("%s", text.strip())


def bar(label: str, total: int, unit: str, done: int = 0, quiet: bool = False) -> Any:
    """Returns a progress bar. Without a terminal it logs a plain line every half minute."""
    options: dict[str, Any] = {"mininterval": 1}
    if not sys.stderr.isatty():
        options = {"file": _Lines(), "ncols": 0, "mininterval": 30, "maxinterval": math.inf}
    quiet = quiet or not log.isEnabledFor(logging.INFO)
    return tqdm.tqdm(desc=label, total=total, initial=done, unit=unit, disable=quiet, **options)


class Meter:
    """Adds up wall-clock seconds by name, and keeps the most memory in use under each name."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.host_bytes: dict[str, int] = collections.defaultdict(int)
        self.device_bytes: dict[str, int | None] = {}  # JAX keeps one peak, since the start.

    @contextlib.contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start, done, process = time.perf_counter(), threading.Event(), psutil.Process()

        def sample() -> None:
            while True:
                self.host_bytes[name] = max(self.host_bytes[name], process.memory_info().rss)
                if done.wait(0.2):
                    return

        sampler = threading.Thread(target=sample, daemon=True)
        sampler.start()
        try:
            yield
        finally:
            done.set()
            sampler.join()
        self.seconds[name] += time.perf_counter() - start
        statistics = jax.local_devices()[0].memory_stats() or {}
        self.device_bytes[name] = statistics.get("peak_bytes_in_use")
