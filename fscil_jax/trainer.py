"""The one trainer: runs any `Task` in compiled chunks of steps."""

import collections
import contextlib
import time
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np

from fscil_jax import progress
from fscil_jax.errors import require
from fscil_jax.hardware import Hardware
from fscil_jax.training.task import Metrics, Task, TrainState

_HOURS = 2 * 3600  # Seconds left at which a run on a CPU suggests a smaller recipe.
Row = dict[str, Any]  # Of the log: "step", and the mean of each metric over a chunk.
# From the variables, and the steps done before and after a chunk, to more entries of its row.
Watch = Callable[[dict[str, Any], int, int], Row]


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


def chunk_inputs(task: Task, hardware: Hardware, done: int) -> Generator[Any]:
    """Yields the inputs of each chunk after `done` steps, which Grain reads ahead of time."""
    import grain  # Slow to import, and only training needs it.

    length = chunk_length(task)

    def read(start: int) -> Any:
        inputs = task.inputs(np.arange(start, min(start + length, task.steps)))
        if task.stream is None:
            return hardware.replicate(inputs)
        *others, rows = inputs
        return *hardware.replicate(others), hardware.scatter(task.stream, rows)

    dataset = grain.MapDataset.source(range(done, task.steps, length)).map(read)
    ahead = grain.ReadOptions(num_threads=2, prefetch_buffer_size=2)
    with contextlib.closing(iter(dataset.to_iter_dataset(ahead))) as iterator:
        yield from iterator


def chunks(
    task: Task,
    label: str,
    hardware: Hardware,
    state: TrainState,
    done: int = 0,
    watch: Watch | None = None,
) -> Generator[tuple[TrainState, Row], None, None]:
    """Yields the state after each chunk of steps. The next chunk overwrites that state's memory."""
    run, length, first = compile_chunk(task, hardware), chunk_length(task), done
    # The copy through the host keeps the caller's own arrays from being overwritten.
    data, state = hardware.replicate((task.data, jax.device_get(state)))
    shown: dict[str, str] = {}  # The latest of each entry.
    started = time.monotonic()
    with progress.bar(label, task.steps, "step", done) as bar:
        for inputs in chunk_inputs(task, hardware, done):
            state, metrics = run(state, data, inputs)
            before, done = done, min(done + length, task.steps)
            row = {"epoch": done / task.steps_per_epoch} if task.steps_per_epoch else {}
            row |= {name: float(x.mean()) for name, x in finite(metrics, label, done).items()}
            seconds_per_step = (time.monotonic() - started) / (done - before)
            if task.images_per_step:
                row["images_per_second"] = round(task.images_per_step / seconds_per_step, 1)
            row |= watch(state.variables, before, done) if watch else {}
            shown |= {name: f"{x:.0f}" if x >= 100 else f"{x:.3g}" for name, x in row.items()}
            bar.set_postfix(shown, refresh=False)
            bar.update(done - bar.n)
            if done == first + 2 * length:  # The first chunk's time includes compilation.
                _warn_if_slow(seconds_per_step * (task.steps - done))
            yield state, {"step": done, **row}
            started = time.monotonic()


def train(task: Task, label: str, hardware: Hardware) -> dict[str, Any]:
    """Returns the trained variables."""
    ((state, _),) = collections.deque(chunks(task, label, hardware, task.init()), maxlen=1)
    return finite(state.variables, label, task.steps)


def finite(tree: Any, label: str, step: int) -> Any:
    """Returns the tree as NumPy arrays, and raises if training has diverged."""
    tree = jax.device_get(tree)
    require(
        all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)),
        f"{label} diverged by step {step}: its loss or weights are not finite; lower learning_rate",
    )
    return tree


def _warn_if_slow(seconds_left: float) -> None:
    if seconds_left > _HOURS and jax.default_backend() == "cpu":
        progress.log.warning(
            "\nThis recipe needs about %.0f more hours on this CPU. "
            "experiments/cifar_cpu.py is made for a laptop.",
            seconds_left / 3600,
        )
