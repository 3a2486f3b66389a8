"""A few steps of each stage on this machine: their speed, and whether they are right."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from fscil_jax import embedding, hardware, pipeline, progress, trainer
from fscil_jax.config import Experiment
from fscil_jax.data.images import Prepared
from fscil_jax.errors import UserError
from fscil_jax.hardware import Hardware, hosts
from fscil_jax.hardware.arithmetic import Arithmetic
from fscil_jax.models.encoder import Frozen, Variables
from fscil_jax.runner import programs, stages
from fscil_jax.runner.reading import Data
from fscil_jax.training.task import Task

SECONDS = 3.0  # For which each stage is timed.
TOLERANCES = {"float32": 0.002, "bfloat16": 0.05}  # Of the relative difference.
_STEPS, _IMAGES = 2, 4  # That are compared. The second step's loss shows the first one's update.
_REFERENCE = programs.Plain(Arithmetic("float32", "matmul"))


class Rehearsed(NamedTuple):
    """What a stage showed."""

    stage: str
    images_per_second: float
    seconds: float  # Expected for the whole stage, once it is compiled.
    difference: float  # Of losses or features from float32 on the CPU, relative to those.


def rehearse(experiment: Experiment, data: Data, meter: progress.Meter) -> Iterator[Rehearsed]:
    """Yields each encoder's training stages, then its embedding. Nothing is stored."""
    machine = hardware.detect(experiment.precision)
    for name in experiment.networks:
        encoder = stages.initial_encoder(experiment, data, name).encoder
        for stage in experiment.encoders[name].stages:
            progress.log.info("trying %s", label := f"{name}-{stage}")
            recipe, seed = experiment.recipe(stage), experiment.seed_of(name)
            # On the host, so that the comparison does not follow them to an accelerator.
            encoder = encoder._replace(variables=jax.device_get(encoder.variables))
            images, base = data.dataset.images, data.split.base
            train = functools.partial(pipeline.train_encoder, encoder, recipe, seed, images, base)
            encoder, found = _training(label, train, machine, meter)
            yield found
        progress.log.info("trying %s", label := f"{name}-features")
        yield _embedding(label, encoder, data, machine, meter)


def _training(
    label: str, train: Callable[..., Frozen], machine: Hardware, meter: progress.Meter
) -> tuple[Frozen, Rehearsed]:
    found: dict[str, Any] = {}

    def timed(task: Task) -> Variables:
        steps, inputs = task.steps, task.inputs
        # On a CPU a whole chunk could take minutes.
        chunk = _STEPS if jax.default_backend() == "cpu" else max(_STEPS, task.chunk)
        endless = task._replace(steps=chunk << 20, chunk=chunk, inputs=lambda n: inputs(n % steps))
        run = trainer.compile_chunk(endless, machine)
        pixels, state = machine.replicate((task.data, jax.device_get(task.init())))
        with contextlib.closing(trainer.chunk_inputs(endless, machine, 0)) as chunks:

            def advance() -> np.ndarray:
                nonlocal state
                state, metrics = run(state, pixels, next(chunks))
                return jax.device_get(metrics["loss"])

            found["losses"], variables = advance()[:_STEPS], jax.device_get(state.variables)
            per_step = _seconds_per_call(advance) / chunk
        found["rate"], found["seconds"] = task.images_per_step / per_step, steps * per_step
        return variables

    def exact(task: Task) -> Variables:
        state, step, found["expected"] = task.init(), jax.jit(task.step), []
        for number in range(_STEPS):
            given = programs.input_of(task, task.inputs(np.array([number % task.steps])))
            state, metrics = step(state, jax.device_get(task.data), given)
            found["expected"].append(metrics["loss"])
        return state.variables

    with meter(label):
        encoder = train(machine, timed)
    with _on_the_cpu():
        train(_REFERENCE, exact)
    difference = _difference(found["losses"], found["expected"])
    return encoder, Rehearsed(label, found["rate"], found["seconds"], difference)


def _embedding(
    label: str, encoder: Frozen, data: Data, machine: Hardware, meter: progress.Meter
) -> Rehearsed:
    module, split = encoder.module, data.split
    with meter(label):
        embedder, variables = (
            embedding.Embedder(module, machine),
            machine.replicate(encoder.variables),
        )
        rows = np.resize(split.test.rows, embedder.block * (1 if embedder.is_lone_cpu else 4))
        images = Prepared(
            data.dataset.images, rows, module.preprocessing, module.preprocessing.size
        )
        views = embedder(variables, images)
        rate = len(images) / _seconds_per_call(lambda: embedder(variables, images))
    with _on_the_cpu():
        exact = functools.partial(
            embedding.embed_batch, module.clone(arithmetic=_REFERENCE.arithmetic)
        )
        expected = jax.jit(exact)(jax.device_get(encoder.variables), images[np.arange(_IMAGES)])
    difference = np.max([_difference(views[name][:_IMAGES], expected[name]) for name in views])
    count = sum(len(part.rows) for part in (split.base, split.pool, split.test))
    return Rehearsed(label, rate, count / rate, float(difference))


def _seconds_per_call(call: Callable[[], object]) -> float:
    started, calls = time.monotonic(), 0
    while not calls or not hosts.gathered(time.monotonic() - started >= SECONDS).any():
        call()
        calls += 1
    return (time.monotonic() - started) / calls


def _on_the_cpu() -> contextlib.AbstractContextManager[Any]:
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError as error:
        raise UserError("the comparison needs the CPU too; add cpu to JAX_PLATFORMS") from error


def _difference(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected))
