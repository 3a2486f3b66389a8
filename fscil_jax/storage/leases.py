"""A lock for where the system has none: a bucket, or a file system without `flock`.

A writer puts a claim in a folder, and holds the lock if it then sees no other. Of two that try at
once, at least one sees the other. A holder keeps renewing its claim, so that of a killed one runs
out. Ages are differences between the storage's own timestamps, and hosts' clocks need not agree.
"""

import contextlib
import os
import random
import threading
import time
import uuid
from collections.abc import Iterator

from etils import epath

from fscil_jax import progress
from fscil_jax.errors import printable
from fscil_jax.storage import files

SECONDS = 60.0  # After its last renewal, until a claim runs out.


@contextlib.contextmanager
def held(folder: epath.Path, wait: bool) -> Iterator[bool]:
    """Yields whether it got the lock. Without `wait`, it gives up once a rival proves alive."""
    claim, done = _acquire(folder, wait), threading.Event()
    if claim is None:
        yield False
        return
    renewer = threading.Thread(target=_renew, args=(claim, done), daemon=True)
    renewer.start()
    try:
        yield True
    finally:
        done.set()
        renewer.join()
        with contextlib.suppress(OSError):  # It then runs out.
            claim.unlink()


def _acquire(folder: epath.Path, wait: bool) -> epath.Path | None:
    files.make_folder(folder)
    seen: dict[str, float] = {}
    while True:
        claim = folder / uuid.uuid4().hex
        claim.write_text("claim")
        rivals = _rivals(claim)
        if not rivals:
            return claim
        claim.unlink()
        if not seen:
            progress.log.info("waiting for the lock %s", printable(str(folder)))
        # A holder's claim gets newer while it stays. Another waiter's has a new name each time.
        if not wait and any(seen.get(name, stamp) < stamp for name, stamp in rivals.items()):
            return None
        seen = rivals | seen
        time.sleep(random.uniform(1, 2) * SECONDS / 60)


def _rivals(claim: epath.Path) -> dict[str, float]:
    """Returns the times of the other live claims, and removes those that have run out."""
    now, rivals = claim.stat().mtime, {}
    for other in claim.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):  # It was withdrawn meanwhile.
            if other.name != claim.name:
                renewed = other.stat().mtime
                if now - renewed > SECONDS:
                    other.unlink()
                else:
                    rivals[other.name] = renewed
    return rivals


def _renew(claim: epath.Path, done: threading.Event) -> None:
    """Ends the process if its claim may run out, as after a pause or without a network."""
    renewed = time.time()
    while not done.wait(SECONDS / 6):
        started = time.time()
        if started - renewed > SECONDS * 2 / 3:
            progress.log.error("error: lost the lock %s", printable(str(claim.parent)))
            os._exit(1)  # Before it writes again. A signal might be ignored, or save a checkpoint.
        with contextlib.suppress(Exception):  # The next round tries again.
            claim.write_text("claim")
            renewed = started
