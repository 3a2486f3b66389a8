"""Every kind of processor gets a fast path, and no network a slow one."""

import dataclasses
import json
import os
import pathlib
import platform
import re
import subprocess
import sys
import types

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
import toy

from fscil_jax import hardware, runner, trainer
from fscil_jax.models.encoder import Encoder, EncoderSettings
from fscil_jax.models.layers import Arithmetic
from fscil_jax.models.networks import NETWORKS, Network
from fscil_jax.training.meta import MetaRecipe, meta_task
from fscil_jax.training.supervised import Recipe, supervised_task

DATA = toy.load()
STAGES = {
    "supervised": (supervised_task, Recipe(batch_size=16, learning_rate=0.01)),
    "meta": (meta_task, MetaRecipe(ways=4, shots=2, queries=4, batch_size=8)),
}


class Plain(nn.Module):
    """A user's network, with ordinary, strided and depthwise convolutions."""

    arithmetic: Arithmetic = Arithmetic()
    layers = types.MappingProxyType({"last": 8})

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.relu(nn.BatchNorm(not train)(nn.Conv(8, (3, 3))(x)))
        x = nn.Conv(8, (3, 3), feature_group_count=8)(nn.Conv(8, (4, 4), 2)(x))
        return {"last": x.mean((1, 2))}


@pytest.fixture(autouse=True)
def plain_network(monkeypatch):
    monkeypatch.setitem(NETWORKS, "plain", Network(Plain(), DATA.preprocessing))


def task_of(network, stage, machine):
    make, recipe = STAGES[stage]
    encoder = Encoder(EncoderSettings(network), DATA.preprocessing, 12, machine.arithmetic)
    return make(encoder, recipe, 0, DATA.images, DATA.labels)


@pytest.mark.parametrize(
    ("system", "machine", "flags", "precision", "expected"),
    [
        ("Linux", "x86_64", "avx2 avx512_bf16 avx512_vnni", "auto", ("bfloat16", "onednn")),
        ("Linux", "x86_64", "avx2 avx512_bf16 avx512_vnni", "float32", ("float32", "onednn")),
        ("Linux", "x86_64", "avx2", "auto", ("float32", "onednn")),
        ("Linux", "aarch64", "", "auto", ("float32", "matmul")),
        ("Darwin", "arm64", "", "auto", ("float32", "matmul")),
        ("Windows", "AMD64", "", "auto", ("float32", "matmul")),
    ],
)
def test_every_cpu_takes_a_fast_path(monkeypatch, system, machine, flags, precision, expected):
    if jax.default_backend() != "cpu":
        pytest.skip("this is not a CPU")
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(hardware.machine, "_processor", lambda: {"flags": flags})
    assert hardware.detect(precision).arithmetic == expected
    assert hardware.detect(precision).has_int8 == (expected == ("bfloat16", "onednn"))


@pytest.mark.parametrize(
    ("capability", "precision", "dtype"),
    [("7.5", "auto", "float32"), ("9.0", "auto", "bfloat16"), ("9.0", "float32", "float32")],
)
def test_an_accelerator_keeps_xlas_convolution(monkeypatch, capability, precision, dtype):
    device = types.SimpleNamespace(platform="gpu", compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert hardware.detect(precision).arithmetic == (dtype, "xla")


@pytest.mark.parametrize(
    ("plugin", "before", "after"),
    [
        ("none", "--a=1", "--a=1"),
        ("jax_cuda13_plugin", "--a=1", "--a=1 --xla_gpu_enable_triton_gemm=false"),
        ("jax_cuda12_plugin", *["--xla_gpu_enable_triton_gemm=true"] * 2),
    ],
)
def test_with_cuda_triton_is_off_unless_the_user_chose(monkeypatch, plugin, before, after):
    monkeypatch.setattr(hardware.machine, "util", types.SimpleNamespace(find_spec=plugin.__eq__))
    monkeypatch.setattr(jax.config, "update", lambda *setting: None)
    monkeypatch.setenv("XLA_FLAGS", before)
    hardware.configure()
    assert os.environ["XLA_FLAGS"] == after


@pytest.mark.parametrize("stage", STAGES)
def test_plain_convolutions_stay_out_of_loops_and_train_the_same(stage):
    machine, plain = hardware.Hardware(Arithmetic("float32", "matmul")), hardware.Hardware()
    assert task_of("tiny", stage, machine).scan
    looped, scanned = task_of("plain", stage, machine), task_of("plain", stage, plain)
    assert (looped.scan, scanned.scan) == (False, True)

    inputs = looped.inputs(np.arange(3))
    step = jax.jit(looped.step).lower(looped.init(), looped.data, [x[0] for x in inputs])
    computations = re.split(r"\n(?=\S)", step.compile().as_text())
    in_loops = set(re.findall(r"body=(%[\w.-]+)", "".join(computations)))
    assert not [c for c in computations if c.split(" ")[0] in in_loops and " convolution(" in c]

    actual = trainer.compile_chunk(looped, hardware.detect())(looped.init(), looped.data, inputs)
    expected = trainer.compile_chunk(scanned, plain)(scanned.init(), scanned.data, inputs)
    chex.assert_trees_all_close(actual, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["tiny", "plain"])
def test_a_whole_run_on_the_portable_path(network, tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    encoders = {"main": EncoderSettings(network, head="cosine")}
    experiment = dataclasses.replace(toy.EXPERIMENT, encoders=encoders)
    results = runner.run(experiment, tmp_path, tmp_path)
    assert [results["environment"][key] for key in Arithmetic._fields] == ["float32", "matmul"]
    assert results["methods"]["prototype"]["sessions"][0]["accuracy"] > 70


@pytest.mark.long
def test_a_whole_run_in_float32_with_avx2_only(tmp_path):
    caps = {"XLA_FLAGS": "--xla_cpu_max_isa=AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    environment = os.environ | (caps if platform.machine() == "x86_64" else {})
    launch = pathlib.Path(__file__).parent.parent / "launch.py"
    command = [sys.executable, launch, f"--config={toy.__file__}", "--config.precision=float32"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    results = json.loads((tmp_path / "runs/toy/results.json").read_text())
    assert results["environment"]["dtype"] == "float32"
    assert results["environment"]["convolution"] != "xla"
    assert results["methods"]["biag"]["sessions"][0]["accuracy"] > 80
