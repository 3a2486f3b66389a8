"""The product's side of each case, through the functions that a run calls."""

import functools
import pathlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from flax import traverse_util

import fscil_jax as fscil
from benchmarks import plain  # noqa: F401
from benchmarks.worker import PROBED, Job
from fscil_jax import embedding, hardware, trainer
from fscil_jax.methods import METHODS, BiAG
from fscil_jax.methods.method import Base
from fscil_jax.methods.table import State
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.sessions import Features, run_draws
from fscil_jax.training.supervised import Recipe, supervised_task
from fscil_jax.training.task import Task

RUN_DRAWS = jax.jit(run_draws, static_argnums=0)
Spec = dict[str, Any]
Arrays = dict[str, np.ndarray]


def exactly(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` at the precision that a run gives to work on features."""

    def wrapped(*arguments: Any) -> Any:
        with hardware.exact_products():
            return jax.device_get(function(*arguments))

    return wrapped


def about() -> dict[str, Any]:
    return hardware.describe(hardware.detect())


def device_peak_bytes() -> int | None:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def encoder(spec: Spec) -> Encoder:
    size, mean, std = spec["size"], tuple(spec["mean"]), tuple(spec["std"])
    return Encoder(EncoderSettings(spec["network"]), Preprocessing(size, size, mean, std), 60)


def base(arrays: Arrays) -> Base:
    return Base(arrays["features"], arrays["labels"], 60, 5, 5, arrays["classifier"])


def train(spec: Spec, arrays: Arrays) -> Job:
    machine, module = hardware.detect(spec["precision"]), encoder(spec)
    if spec["path"]:
        machine = hardware.Hardware(machine.arithmetic._replace(convolution=spec["path"]))
    variables = _tree(arrays, "encoder")
    recipe = Recipe(**spec["recipe"])
    images, labels = arrays["images"], arrays["labels"]
    fast = module.clone(arithmetic=machine.arithmetic)
    task = supervised_task(fast, recipe, 0, images, labels, variables)

    def loss(params: Any) -> jax.Array:
        apply = functools.partial(module.apply, train=True, mutable="batch_stats")
        logits, _ = apply({**variables, "params": params}, images[:8])
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels[:8]).mean()

    @exactly
    def probe() -> list[np.ndarray]:
        value, gradients = jax.jit(jax.value_and_grad(loss))(variables["params"])
        # Deeper gradients jump wherever rounding tips a ReLU or a maximum; this one is continuous.
        return [value, gradients["classifier"]]

    steps = len(images) // recipe.batch_size
    return Job(_bare(task, steps) if spec["bare"] else _training(task, machine, steps), probe)


def embed(spec: Spec, arrays: Arrays) -> Job:
    frozen = Frozen(encoder(spec), _tree(arrays, "encoder"))
    fast = embedding.embedder(frozen, hardware.detect())
    return _embedding(lambda: fast(arrays["images"]), [frozen], arrays["images"])


def photos(spec: Spec, arrays: Arrays) -> Job:
    images, file = arrays["images"], pathlib.Path(spec["folder"], "product.jpg")
    model = photo_model(spec["encoder"])
    calls: Any = images if spec["given"] == "alone" else [images]
    if spec["given"] == "files":
        file.write_bytes(arrays["jpeg"].tobytes())
        calls = [[file] * spec["work"]]
    encoders = list(model.encoders.values())
    return _embedding(lambda: [fscil.predict(model, x) for x in calls], encoders, images)


def photo_model(encoder: str) -> fscil.Model:
    """Returns a model of 80 classes, whose encoder uses int8 where that is faster."""
    lender = fscil.fit({"any": np.zeros((8, 8, 3), np.uint8)}, encoder, int8=True)
    return fscil.fit(clusters(80, 5, width=sum(lender.widths)), lender)


def clusters(classes: int, each: int, seed: int = 0, width: int = 1536) -> dict[str, np.ndarray]:
    """Returns vectors by class, by default as wide as the default encoder's."""
    normal = functools.partial(np.random.default_rng(seed).standard_normal, dtype=np.float32)
    return {str(i): normal((1, width)) + 2 * normal((each, width)) for i in range(classes)}


def generator(spec: Spec, arrays: Arrays) -> Job:
    method = METHODS[spec["kind"]](**spec["method"])
    task = method.task(jax.random.key(0), base(arrays))

    @exactly
    def probe() -> list[np.ndarray]:
        state = jax.jit(task.init)()._replace(variables={"params": _tree(arrays, "generator")})
        return [jax.jit(task.run)(state, task.data, task.inputs(np.arange(3)))[1]["loss"]]

    return Job(exactly(_training(task, hardware.Hardware(), task.steps)), probe)


def sessions(spec: Spec, arrays: Arrays) -> Job:
    frozen, state = Frozen(encoder(spec), _tree(arrays, "encoder")), _state(arrays)
    labels = np.arange(100).repeat(len(arrays["test"]) // 100)
    fast = embedding.embedder(frozen, hardware.detect())

    def run(embed: Callable[..., Any], shots: np.ndarray, test: np.ndarray) -> Any:
        features = Features(embed(arrays["pool"])["last"], embed(test)["last"], labels[: len(test)])
        return exactly(RUN_DRAWS)(BiAG(), state, features, shots)

    shots = np.arange(200).reshape(1, 8, 5, 5)

    @exactly
    def probe() -> list[np.ndarray]:
        exact = embedding.embedder(frozen, hardware.Hardware())
        return [run(exact, shots[:, :2], arrays["test"][:1])[0].weights[60:]]

    return Job(lambda: run(fast, shots, arrays["test"]), probe)


def draws(spec: Spec, arrays: Arrays) -> Job:
    state, features = _state(arrays), arrays["features"]
    inputs = Features(features[:20_000], features[20_000:], np.arange(100).repeat(100))
    shots = np.random.default_rng(0).integers(20_000, size=(101, 8, 5, 5))
    return Job(lambda: exactly(RUN_DRAWS)(BiAG(), state, inputs, shots), list)


def _embedding(run: Callable[[], object], encoders: list[Frozen], images: np.ndarray) -> Job:
    def features(machine: hardware.Hardware) -> list[np.ndarray]:
        embedders = (embedding.embedder(e.with_views(["last"]), machine) for e in encoders)
        return [embed(images[:PROBED])["last"] for embed in embedders]

    return Job(
        run, exactly(lambda: features(hardware.Hardware())), lambda: features(hardware.detect())
    )


def _tree(arrays: Arrays, prefix: str) -> dict[str, Any]:
    return traverse_util.unflatten_dict(arrays, sep="/")[prefix]


def _state(arrays: Arrays) -> State:
    trained = {"params": _tree(arrays, "generator")}
    return BiAG().fit(jax.random.key(0), base(arrays), train=lambda task: trained)


def _training(task: Task, machine: hardware.Hardware, steps: int) -> Any:
    """Returns a function that trains for `steps` more steps, in the trainer's chunks."""
    chunk, data = trainer.compile_chunk(task, machine), machine.replicate(task.data)
    state = None

    def run() -> None:
        nonlocal state
        state = state or machine.replicate(task.init())
        for inputs in trainer.chunk_inputs(task._replace(steps=steps), machine, done=0):
            state, metrics = chunk(state, data, inputs)
            jax.device_get(metrics)

    return run


def _bare(task: Task, steps: int) -> Any:
    """Returns the same training as a user's own loop over `jax.jit(step)`."""
    step, inputs = jax.jit(task.step), task.inputs(np.arange(steps))
    start, data = jax.device_put((task.init(), task.data))

    def run() -> None:
        state = start
        for given in zip(*inputs, strict=True):
            state, _ = step(state, data, given)
        jax.block_until_ready(state)

    return run
