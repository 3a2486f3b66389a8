"""The lock that a model's writers share."""

import contextlib
from collections.abc import Iterator

import filelock
from etils import epath

from fscil_jax import progress
from fscil_jax.errors import UserError


@contextlib.contextmanager
def locked(model: epath.Path) -> Iterator[None]:
    """Waits until no other process is writing the model, and keeps them out."""
    lock = filelock.FileLock(model / ".lock")
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.log.info("waiting for another writer of %s", model)
        held = lock.acquire()
    except OSError as error:
        raise UserError(f"cannot change the model in {model}: {error.strerror}") from error
    with held:
        yield


def move(model: epath.Path, target: epath.Path) -> None:
    """Renames a model's folder, once any change to it has been saved."""
    with locked(model), contextlib.suppress(PermissionError):
        model.replace(target)
        return
    model.replace(target)  # Windows renames no folder with an open file, such as the lock.
