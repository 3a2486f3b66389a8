"""Hashes of what a stage's code computes, whatever the devices and their fast paths."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from fscil_jax import embedding, hardware, tracing
from fscil_jax.data.images import Prepared
from fscil_jax.hashing import fingerprint
from fscil_jax.models.encoder import Frozen
from fscil_jax.training.task import Task, Train

# Choosing a batch and resizing a picture are not JAX, so their results are hashed for a sample.
_STEPS, _IMAGES = 4096, 32


class Plain(hardware.Hardware):
    """What every stage is traced for: float32, XLA's own convolutions, and streamed images."""

    def room_for_images(self) -> int:
        return 0


def of_function(function: Callable[..., Any], *arguments: Any) -> str:
    """Returns `tracing.program_hash`, whichever precision of products the caller has set."""
    with hardware.exact_products():
        return tracing.program_hash(function, *arguments)


def of_training(step: Callable[[PyTree, Train], object], values: PyTree) -> str | None:
    """Returns a hash of the tasks that `step(values, train)` trains, and of how it makes them.

    Only the shapes of `values` count. Returns None if `step` needs their numbers, as it does if it
    hands them to NumPy.
    """

    def tasks(values: PyTree) -> list[PyTree]:
        found = []

        def train(task: Task) -> dict[str, Any]:
            found.append(_outline(task))
            return found[-1]["state"].variables

        step(values, train)
        return found

    with contextlib.suppress(Exception):  # Any other error comes again when the step really runs.
        return of_function(tasks, values)
    return None


def of_task(task: Task) -> str:
    """Returns a hash of one task, with the very numbers that it holds."""
    return of_function(lambda: _outline(task))


def of_embedding(encoder: Frozen, images: Prepared) -> str:
    """Returns a hash of how the pictures are prepared, and of what the encoder computes."""
    pixels = images[_sample(len(images), _IMAGES)]
    embed = functools.partial(embedding.embed_batch, encoder.module)
    return fingerprint(pixels, of_function(embed, encoder.variables, pixels[:2]))


def input_of(task: Task, inputs: PyTree) -> PyTree:
    """Returns what `task.step` takes for the first of these inputs, with any streamed pixels."""
    first = jax.tree.map(lambda by_step: by_step[0], inputs)
    if task.stream is None:
        return first
    *others, rows = first
    return *others, task.stream[rows]


def _outline(task: Task) -> dict[str, Any]:
    """Returns the task's length, its inputs, and its first step. Trace this; do not run it."""
    inputs = task.inputs(_sample(task.steps, _STEPS))
    # Under `jit` the step cannot see that it is the first, so its trace holds for all of them.
    state, metrics = jax.jit(functools.partial(task.step))(
        task.init(), task.data, input_of(task, inputs)
    )
    return {"steps": task.steps, "inputs": inputs, "state": state, "metrics": metrics}


def _sample(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
