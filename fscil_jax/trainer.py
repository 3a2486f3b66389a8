"""The one trainer: runs any `Task` in scanned chunks, and logs and saves between them."""

import pathlib
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import serialization

from fscil_jax import progress
from fscil_jax.errors import require
from fscil_jax.hardware import Hardware
from fscil_jax.storage import checkpoints
from fscil_jax.training.task import Task, TrainState

SAVE_EVERY = 60.0  # Seconds.
_HOURS = 2 * 3600  # Seconds left at which a run on a CPU suggests a smaller recipe.
Row = dict[str, Any]


def compile_chunk(task: Task, hardware: Hardware) -> Any:
    """Returns `task.run`, compiled to reuse the memory of the state that it is given."""
    return hardware.jit(task.run, donate_argnums=0)


def chunk_length(task: Task) -> int:
    """Returns a long chunk, if possible one that divides the run and so compiles only once."""
    lengths = range(task.chunk, task.chunk // 2, -1)
    return next((n for n in lengths if task.steps % n == 0), min(task.chunk, task.steps))


def train(
    task: Task, folder: pathlib.Path, hardware: Hardware, log: Callable[[list[Row]], None]
) -> dict[str, Any]:
    """Returns the trained variables, going on from the newest checkpoint in `folder`."""
    label = folder.name.rpartition("-")[0]
    state, done, history = _restore(task, folder)
    log(history)
    if done == task.steps:
        progress.log.info("%s: reusing %s", label, folder)
        return state.variables

    run, length = compile_chunk(task, hardware), chunk_length(task)
    data, state = jax.device_put((task.data, state))
    saved_at, first = time.monotonic(), done
    with progress.bar(label, task.steps, "step", done) as bar:
        while done < task.steps:
            started, numbers = time.monotonic(), np.arange(done, min(done + length, task.steps))
            state, metrics = run(state, data, task.inputs(numbers))
            means = {name: float(np.asarray(values).mean()) for name, values in metrics.items()}
            done += len(numbers)
            _require_finite(means, label, done)
            history.append({"stage": label, "step": done, **means})
            log(history[-1:])
            bar.set_postfix(means, refresh=False)
            bar.update(len(numbers))
            if done == first + 2 * length:  # The first chunk's time includes compilation.
                _warn_if_slow((time.monotonic() - started) / length * (task.steps - done))
            if done == task.steps or time.monotonic() - saved_at > SAVE_EVERY:
                tree = jax.device_get(serialization.to_state_dict(state))
                _require_finite(tree, label, done)
                checkpoints.save_step(folder, done, tree, {"history": history})
                saved_at = time.monotonic()
    return jax.device_get(state.variables)


def _restore(task: Task, folder: pathlib.Path) -> tuple[TrainState, int, list[Row]]:
    """Returns the state, the steps done and the log so far."""
    saved = checkpoints.steps(folder)
    if not saved:
        return jax.jit(task.init)(), 0, []
    tree, notes = checkpoints.load(saved[-1])
    state = serialization.from_state_dict(jax.eval_shape(task.init), tree)
    return state, int(saved[-1].name), notes["history"]


def _require_finite(tree: Any, label: str, step: int) -> None:
    require(
        all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)),
        f"{label} diverged by step {step}: its loss or weights are not finite; lower learning_rate",
    )


def _warn_if_slow(seconds_left: float) -> None:
    if seconds_left > _HOURS and jax.default_backend() == "cpu":
        progress.log.warning(
            "\nThis recipe needs about %.0f more hours on this CPU. "
            "experiments/cifar_cpu.py is made for a laptop.",
            seconds_left / 3600,
        )
