"""Training that saves as it goes, resumes, and stops cleanly on SIGTERM."""

import contextlib
import time
from typing import Any

import jax
from etils import epath
from flax import serialization

from fscil_jax import trainer
from fscil_jax.errors import Preempted
from fscil_jax.hardware import Hardware, hosts
from fscil_jax.paths import in_bucket
from fscil_jax.runner.cache import announce
from fscil_jax.storage import checkpoints, containers, journal
from fscil_jax.trainer import Row
from fscil_jax.training.task import Task, TrainState

SAVE_EVERY = 60.0  # Seconds. Five times that in a bucket, where a save takes many requests.


def train(
    task: Task,
    folder: epath.Path,
    label: str,
    hardware: Hardware,
    log: journal.Log,
    watch: trainer.Watch | None = None,
) -> dict[str, Any]:
    """Returns the trained variables, going on from the newest checkpoint in `folder`."""
    state, done, history = _restore(task, folder)
    log(label, history)
    if done == task.steps:
        announce(label, "reusing", folder)
        return state.variables
    if done:
        announce(label, f"resuming after step {done} from", folder)

    chunks = trainer.chunks(task, label, hardware, state, done, watch)
    saved_at, interval = time.monotonic(), SAVE_EVERY * (5 if in_bucket(folder) else 1)
    with hosts.deferred_sigterm() as asked, contextlib.closing(chunks):
        for state, row in chunks:
            history.append(row)
            log(label, [row])
            # Hosts have their own clocks and signals, but must save and stop at the same step.
            wishes = asked.is_set(), time.monotonic() - saved_at > interval
            stop, due = hosts.gathered(wishes).any(0)
            if stop or due or row["step"] == task.steps:
                _save(folder, label, state, history)
                saved_at = time.monotonic()
            if stop:
                raise Preempted
    return jax.device_get(state.variables)


def is_finished(task: Task, folder: epath.Path) -> bool:
    """Returns whether `train` would have nothing left to do."""
    return hosts.once(lambda: checkpoints.is_saved(folder / str(task.steps)))


def _restore(task: Task, folder: epath.Path) -> tuple[TrainState, int, list[Row]]:
    """Returns the state, the steps done and the log so far."""

    def newest() -> tuple[checkpoints.Tree, dict[str, Any], int] | None:
        saved = checkpoints.steps(folder)
        return (*checkpoints.load(saved[-1]), int(saved[-1].name)) if saved else None

    found = hosts.once(newest)
    if not found:
        return task.init(), 0, []
    tree, notes, done = found
    shapes = jax.eval_shape(task.init)
    state = serialization.from_state_dict(shapes, containers.from_plain(tree, {}))
    return state, done, notes["history"]


def _save(folder: epath.Path, label: str, state: TrainState, history: list[Row]) -> None:
    step = history[-1]["step"]
    tree = trainer.finite(containers.to_plain(serialization.to_state_dict(state)), label, step)
    hosts.once(lambda: checkpoints.save_step(folder, step, tree, {"history": history}))
