"""The lock that the writers of a model or a run share."""

import contextlib
import errno
from collections.abc import Iterator

import filelock
from etils import epath

from fscil_jax import progress
from fscil_jax.errors import UserError
from fscil_jax.paths import in_bucket
from fscil_jax.storage import files, leases

LOCK, CLAIMS = ".lock", ".claims"
UNFINISHED = ".unfinished"  # Marks what is left of a model that is being saved or moved.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def held(folder: epath.Path, wait: bool) -> Iterator[bool]:
    """Yields whether it got the folder's lock, which a killed process does not keep."""
    with contextlib.ExitStack() as stack:
        is_held = None if in_bucket(folder) else _with_flock(folder, wait, stack)
        if is_held is None:
            is_held = stack.enter_context(leases.held(folder / CLAIMS, wait))
        yield is_held


def _with_flock(folder: epath.Path, wait: bool, stack: contextlib.ExitStack) -> bool | None:
    """Returns None if the file system has no such locks."""
    lock = filelock.FileLock(folder / LOCK, fallback_to_soft=False)
    try:
        stack.enter_context(lock.acquire(blocking=False))
    except filelock.Timeout:
        if not wait:
            return False
        progress.log.info("waiting for another writer of %s", folder)
        stack.enter_context(lock.acquire())
    except OSError as error:
        if error.errno in _NO_FLOCK:
            return None
        raise
    return True


@contextlib.contextmanager
def locked(model: epath.Path) -> Iterator[None]:
    """Waits until no other process is writing the model, and keeps them out."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(held(model, wait=True))
        except OSError as error:
            reason = error.strerror or error
            raise UserError(f"cannot change the model in {model}: {reason}") from error
        yield


def move(model: epath.Path, target: epath.Path) -> None:
    """Moves a model's folder, once any change to it has been saved."""
    with locked(model):
        if in_bucket(model):
            return _move_in_bucket(model, target)
        with contextlib.suppress(PermissionError):
            model.replace(target)
            return (target / CLAIMS).rmtree(missing_ok=True)
    model.replace(target)  # Windows renames no folder with an open file, such as the lock.


def _move_in_bucket(model: epath.Path, target: epath.Path) -> None:
    names = [name for name in files.names_below(model) if not name.startswith(CLAIMS)]
    files.copy_folder(model, target, names)
    (model / UNFINISHED).touch()
    files.remove_files(model, [name for name in names if name != UNFINISHED])
    (model / UNFINISHED).unlink()
