"""The one trainer: runs any `Task` in chunks of steps, and logs and saves between them."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import serialization

from fscil_jax import progress
from fscil_jax.errors import Preempted, require
from fscil_jax.hardware import Hardware, hosts
from fscil_jax.storage import checkpoints, journal
from fscil_jax.training.task import Metrics, Task, TrainState

SAVE_EVERY = 60.0  # Seconds.
_HOURS = 2 * 3600  # Seconds left at which a run on a CPU suggests a smaller recipe.
Row = dict[str, Any]


def compile_chunk(task: Task, hardware: Hardware) -> Any:
    """Returns `task.run`, compiled to reuse the memory of the state that it is given."""
    if task.scan:
        return hardware.jit(task.run, donate_argnums=0)

    def step_at(state: TrainState, data: Any, inputs: Any, i: int) -> tuple[TrainState, Metrics]:
        return task.step(state, data, jax.tree.map(lambda x: x[i], inputs))

    step = hardware.jit(step_at, donate_argnums=0)

    def run(state: TrainState, data: Any, inputs: Any) -> tuple[TrainState, Metrics]:
        log = []
        for i in range(len(jax.tree.leaves(inputs)[0])):
            state, metrics = step(state, data, inputs, i)
            log.append(metrics)
        return state, jax.tree.map(lambda *values: np.stack(values), *log)

    return run


def chunk_length(task: Task) -> int:
    """Returns a long chunk, if possible one that divides the run and so compiles only once."""
    lengths = range(task.chunk, task.chunk // 2, -1)
    return next((n for n in lengths if task.steps % n == 0), min(task.chunk, task.steps))


def chunk_inputs(task: Task, hardware: Hardware, done: int) -> Iterator[Any]:
    """Yields the inputs of each chunk after `done` steps, which Grain reads ahead of time."""
    import grain  # Slow to import, and only training needs it.

    length = chunk_length(task)

    def read(start: int) -> Any:
        inputs = task.inputs(np.arange(start, min(start + length, task.steps)))
        if task.stream is None:
            return hardware.replicate(inputs)
        return *hardware.replicate(inputs[:-1]), hardware.scatter(task.stream, inputs[-1])

    chunks = grain.MapDataset.source(range(done, task.steps, length)).map(read)
    ahead = grain.ReadOptions(num_threads=2, prefetch_buffer_size=2)
    with contextlib.closing(iter(chunks.to_iter_dataset(ahead))) as iterator:
        yield from iterator


def train(
    task: Task,
    folder: epath.Path,
    label: str,
    hardware: Hardware,
    log: journal.Log,
) -> dict[str, Any]:
    """Returns the trained variables, going on from the newest checkpoint in `folder`."""
    state, done, history = _restore(task, folder)
    log(label, history)
    if done == task.steps:
        progress.log.info("%s: reusing %s", label, folder)
        return state.variables

    run, length = compile_chunk(task, hardware), chunk_length(task)
    data, state = hardware.replicate((task.data, state))
    saved_at, first = time.monotonic(), done
    with hosts.deferred_sigterm() as asked, progress.bar(label, task.steps, "step", done) as bar:
        for inputs in chunk_inputs(task, hardware, done):
            started = time.monotonic()
            state, metrics = run(state, data, inputs)
            means = {name: float(np.asarray(values).mean()) for name, values in metrics.items()}
            done = min(done + length, task.steps)
            _require_finite(means, label, done)
            history.append({"step": done, **means})
            log(label, history[-1:])
            bar.set_postfix(means, refresh=False)
            bar.update(done - bar.n)
            if done == first + 2 * length:  # The first chunk's time includes compilation.
                _warn_if_slow((time.monotonic() - started) / length * (task.steps - done))
            # Hosts have their own clocks and signals, but must save and stop at the same step.
            wishes = asked.is_set(), time.monotonic() - saved_at > SAVE_EVERY
            stop, due = hosts.gathered(wishes).any(0)
            if stop or due or done == task.steps:
                _save(folder, label, state, history)
                saved_at = time.monotonic()
            if stop:
                raise Preempted
    return jax.device_get(state.variables)


def train_unsaved(task: Task, label: str, hardware: Hardware) -> dict[str, Any]:
    """Returns the trained variables, and keeps no checkpoint and no log."""
    with tempfile.TemporaryDirectory() as folder:
        return train(task, epath.Path(folder), label, hardware, journal.discard)


def _restore(task: Task, folder: epath.Path) -> tuple[TrainState, int, list[Row]]:
    """Returns the state, the steps done and the log so far."""
    saved = checkpoints.steps(folder)
    if not saved:
        return task.init(), 0, []
    tree, notes = checkpoints.load(saved[-1])
    state = serialization.from_state_dict(jax.eval_shape(task.init), tree)
    return state, int(saved[-1].name), notes["history"]


def _save(folder: epath.Path, label: str, state: TrainState, history: list[Row]) -> None:
    tree, step = jax.device_get(serialization.to_state_dict(state)), history[-1]["step"]
    _require_finite(tree, label, step)
    hosts.once(lambda: checkpoints.save_step(folder, step, tree, {"history": history}))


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
