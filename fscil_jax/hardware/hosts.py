"""Several hosts running one program. With one host, every function here does nothing.

All hosts read the run's folder and the first alone writes it, between two barriers, so they
always see the same files and take the same branches.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from fscil_jax.errors import Preempted, UserError, one_line, require

HEARTBEAT = 60  # Seconds of silence after which a host counts as dead.


@contextlib.contextmanager
def connected(
    coordinator: str | None, processes: int | None, process: int | None, detect: bool
) -> Iterator[None]:
    """Connects this process to the others. JAX looks for SLURM or a TPU pod only with `detect`.

    A failure inside then ends the process at once. An orderly exit would wait for the other
    hosts, while they wait for this one.
    """
    given = [value is not None for value in (coordinator, processes, process)]
    if not (detect or any(given)):
        yield
        return
    require(
        detect or all(given),
        "give all of --coordinator, --num_processes and --process_id, or --detect_cluster",
    )
    require(
        processes is None or 0 <= (process or 0) < processes,
        "--process_id must be at least 0 and below --num_processes",
    )
    host, _, port = (coordinator or ":0").rpartition(":")
    require(port.isdecimal() and (host or not coordinator), "--coordinator must be HOST:PORT")
    # The trainer answers SIGTERM itself, and JAX's service would swallow it everywhere else.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            *(coordinator, processes, process),
            cluster_detection_method=None if detect else "deactivate",
            coordinator_bind_address=coordinator if host in ("127.0.0.1", "localhost") else None,
            heartbeat_timeout_seconds=HEARTBEAT,
        )
    except ValueError as error:
        raise UserError(f"found no cluster to join ({error})") from error
    try:
        yield
    except BaseException as error:
        stopped = isinstance(error, Preempted | KeyboardInterrupt)
        cause = "" if isinstance(error, UserError) else "this host or another failed: "
        message = "stopped" if stopped else f"error: {cause}{one_line(error)[:1000]}"
        print(f"{message}; the same command resumes the run", file=sys.stderr, flush=True)
        time.sleep(2 if is_first() else 0)  # Lets the other hosts print before they abort.
        os._exit(143 if stopped else 1)


def is_first() -> bool:
    """Returns whether this host writes logs and results."""
    return jax.process_index() == 0


def gathered(values: Any) -> np.ndarray:
    """Returns every host's array, stacked. It waits for all of them."""
    if jax.process_count() == 1:
        return np.asarray(values)[None]
    return np.asarray(multihost_utils.process_allgather(np.asarray(values)))


def once(write: Callable[[], object]) -> None:
    """Calls `write` on the first host, while the others wait."""
    gathered(0)
    if is_first():
        write()
    gathered(0)


@contextlib.contextmanager
def deferred_sigterm() -> Iterator[threading.Event]:
    """Yields an event that SIGTERM sets, in place of ending the process."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # Signals reach only that one.
        yield asked
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: asked.set())
    try:
        yield asked
    finally:
        signal.signal(signal.SIGTERM, previous)
    if gathered(asked.is_set()).any():  # It came after the last check of the event.
        raise Preempted
