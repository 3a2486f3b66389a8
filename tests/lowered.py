"""Lowers each jitted step of the shipped kinds of experiment for eight GPUs and eight TPUs.

It prints one line of JSON per step. Run it with JAX_NUM_CPU_DEVICES=8.
"""

import dataclasses
import json
import re

import jax
import numpy as np

from fscil_jax import config, embedding, sessions, trainer
from fscil_jax.cli.settings import shipped
from fscil_jax.hardware import Hardware, exact_products
from fscil_jax.hardware.arithmetic import Arithmetic
from fscil_jax.hardware.sharding import sharded
from fscil_jax.methods import KINDS
from fscil_jax.methods.method import Base
from fscil_jax.models.encoder import Encoder
from fscil_jax.models.preprocessing import Preprocessing

KEY, LABELS = jax.random.key(0), np.arange(60).repeat(16)
BFLOAT16, FLOAT32 = Hardware(Arithmetic("bfloat16")), Hardware()
PRODUCT = re.compile(r"stablehlo\.(?:convolution|dot_general).*")


def report(name, step, *arguments, divided=True):
    """`share` is one device's arithmetic over that of the whole step, once XLA has divided it."""
    exported = jax.export.export(step, platforms=("cuda", "tpu"))(*arguments)
    products = PRODUCT.findall(exported.mlir_module())
    found = {"name": name, "platforms": exported.platforms, "devices": exported.nr_devices}
    found["rounded"] = sum("HIGHEST" not in product for product in products)
    if divided:
        lowered = step.lower(*arguments)
        one = lowered.compile({"xla_backend_optimization_level": 0}).cost_analysis()
        found["share"] = one["flops"] / lowered.cost_analysis()["flops"]
    print(json.dumps(found), flush=True)


def encoder_of(name, key, machine):
    experiment = config.from_config(config.load(shipped()[name]))
    settings = dataclasses.replace(experiment.encoders[key], views=tuple(experiment.views_of(key)))
    preprocessing = settings.preprocessing(Preprocessing(32, 32))
    return experiment, Encoder(settings, preprocessing, 60, machine.arithmetic)


def task_step(name, task, machine, divided=True):
    inputs = task.inputs(np.arange(2))
    if task.stream is not None:
        inputs = *inputs[:-1], machine.scatter(task.stream, inputs[-1])
    step = trainer.compile_chunk(task, machine)
    report(name, step, jax.eval_shape(task.init), task.data, inputs, divided=divided)


class OnDisk:
    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, rows):
        return self.images[rows]


def training(name, key, machine=BFLOAT16, source=np.asarray, divided=True, **changes):
    experiment, encoder = encoder_of(name, key, machine)
    side, stage = encoder.preprocessing.resize, encoder.settings.stages[-1]
    images = source(np.zeros((len(LABELS), side, side, 3), np.uint8))
    task = dataclasses.replace(experiment.recipe(stage), **changes).task(encoder, 0, images, LABELS)
    task_step(f"{name} {stage} {machine.arithmetic.dtype}", task, machine, divided)


def features(name):
    _, encoder = encoder_of(name, "main", BFLOAT16)
    size = encoder.preprocessing.size
    images = jax.ShapeDtypeStruct((16, size, size, 3), np.uint8)
    step = BFLOAT16.jit(lambda variables, x: embedding.embed_batch(encoder, variables, sharded(x)))
    report(f"{name} features", step, jax.eval_shape(encoder.initial, KEY), images)


def method_steps(name, method):
    values = np.random.default_rng(0).random((len(LABELS), 16), np.float32)
    values = jax.tree.map(lambda _: values, method.views)
    base = Base(values, LABELS, 60, 5, 5)

    def fit(values):
        return method.fit(KEY, base._replace(features=values), untrained)

    def untrained(task):
        return task.init().variables

    def whole(values, shots):
        given = sessions.Features(values, values, LABELS)
        # FeCAM fits with NumPy's help, and only its sessions are jitted.
        return sessions.run_draws(method, eager or fit(values), given, shots)

    eager = fit(values) if name == "fecam" else None
    with exact_products():
        report(
            f"{name} sessions float32",
            jax.jit(whole),
            values,
            np.zeros((2, 2, 5, 5), int),
            divided=False,
        )
    if hasattr(method, "task"):
        task = dataclasses.replace(method, episodes=8).task(KEY, base)
        task_step(f"{name} training float32", task, FLOAT32, divided=False)


training("cifar_biag", "main")
training("cifar_cpu", "main", FLOAT32, muon_rate=0.0)
training("cifar_best", "main", divided=False)
training("cifar_tlce_cpu", "rhd", batch_size=120, queries=10, shots=4)
training("cifar_losses", "alice", muon_rate=0.0)
training("cifar_losses", "closer", source=OnDisk, muon_rate=0.0)
training("mini_biag", "main", divided=False)
for experiment in ("cifar_cpu", "cifar_dinov2"):
    features(experiment)
for kind, cls in KINDS.items():
    method_steps(kind, cls())
