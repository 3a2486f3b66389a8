"""Several hosts running one program. With one host, every function here does nothing.

Only the first host reads and writes the run's folder, and it tells the others what it found. So
hosts need no shared disk, and always take the same branches.
"""

import contextlib
import os
import pickle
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
from fscil_jax.hashing import fingerprint

HEARTBEAT = 60  # Seconds of silence after which a host counts as dead.
CLUSTERS = {"slurm": "slurm", "tpu": "gcetpu", "gke": "gketpu", True: None, False: "deactivate"}
_SMALL, _LARGE = 2**12, 2**24  # Bytes in a piece of a message. Each size is compiled once.


@contextlib.contextmanager
def connected(
    coordinator: str | None, processes: int | None, process: int | None, detect: bool | str
) -> Iterator[None]:
    """Connects this process to the others. JAX looks for a cluster only with `detect`.

    That is a name in `CLUSTERS`, or true to try every kind that JAX knows.

    A failure inside ends the process at once. An orderly exit would wait for the other
    hosts, while they wait for this one.
    """
    given = [value is not None for value in (coordinator, processes, process)]
    if not (detect or any(given)):
        yield
        return
    require(
        detect or all(given),
        "give all of --coordinator, --num_processes and --process_id, or --cluster",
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
            cluster_detection_method=CLUSTERS[detect],
            coordinator_bind_address=coordinator if host in ("127.0.0.1", "localhost") else None,
            heartbeat_timeout_seconds=HEARTBEAT,
        )
    except (ValueError, KeyError) as error:  # The second names a variable that is not set.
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


def once[T](work: Callable[[], T]) -> T:
    """Calls `work` on the first host alone. Every host returns its result, or raises its error."""
    if jax.process_count() == 1:
        return work()
    outcome: tuple[Any, Exception | None] = None, None
    if is_first():
        try:
            outcome = work(), None
        except (UserError, OSError) as error:
            outcome = None, error
    result, failure = pickle.loads(_from_first(pickle.dumps(outcome)))
    if failure:
        raise failure
    return result


def first_then_others[T](work: Callable[[], T]) -> T:
    """Calls `work` on every host, but lets the first finish before, as a download needs."""
    results = []
    once(lambda: results.append(work()))
    return results[0] if results else work()


def require_same(what: str, value: Callable[[], Any]) -> None:
    """Raises unless `value` returns the same on every host."""
    if jax.process_count() > 1:
        hashes = gathered(np.frombuffer(fingerprint(value()).encode(), np.uint8))
        other = int((hashes != hashes[:1]).any(1).argmax())
        require(not other, f"host {other} has other {what} than host 0")


def _from_first(content: bytes) -> bytes:
    """Returns the first host's bytes."""

    def shared(piece: bytes, size: int) -> bytes:
        padded = np.frombuffer(piece.ljust(size), np.uint8)
        return np.asarray(multihost_utils.broadcast_one_to_all(padded), np.uint8).tobytes()

    content = len(content).to_bytes(8) + content
    pieces = [shared(content[:_SMALL], _SMALL)]
    end = 8 + int.from_bytes(pieces[0][:8])
    pieces += [shared(content[i : i + _LARGE], _LARGE) for i in range(_SMALL, end, _LARGE)]
    return b"".join(pieces)[8:end]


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
