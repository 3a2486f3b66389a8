"""What can be known about GPUs and TPUs without one, and `fscil check --hardware`."""

import json
import os
import subprocess
import sys

import jax
import jobs
import numpy as np
import pytest
import toy

from fscil_jax import cli, hardware
from fscil_jax.hardware import hosts
from fscil_jax.methods import KINDS
from fscil_jax.models import layers
from fscil_jax.runner import rehearsal

PLATFORMS = """
import importlib.util, os, sys
from fscil_jax import cli
if sys.argv.pop(1) == "tpu":
    find = importlib.util.find_spec
    importlib.util.find_spec = lambda name, *more: name == "libtpu" or find(name, *more)
cli.main(sys.argv[1:])
import jax
print(jax.config.jax_platforms, os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"))
"""


@pytest.mark.slow
def test_every_step_lowers_for_eight_gpus_and_tpus_and_each_computes_its_share():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    command = sys.executable, jobs.HERE / "lowered.py"
    steps = list(map(json.loads, subprocess.check_output(command, env=environment).splitlines()))
    print(*steps, sep="\n")
    assert len(steps) == 9 + len(KINDS) + 3
    for step in steps:
        assert step["platforms"] == ["cuda", "tpu"]
        assert step["devices"] == (1 if "sessions" in step["name"] else 8), step
        assert step.get("share", 0) < 0.16, step
        assert (step["rounded"] == 0) == step["name"].endswith("float32"), step


@pytest.mark.long
@pytest.mark.parametrize(
    ("machine", "command", "expected"),
    [
        ("gpu", "info --model=absent", "cpu false"),
        ("gpu", "check --config=quickstart --config.data.name=folder:absent", "cpu None"),
        ("gpu", "predict photo.png --model=absent", "None false"),
        ("tpu", "predict photo.png --model=absent", "cpu false"),
    ],
)
def test_a_command_takes_only_the_accelerator_that_it_needs(tmp_path, machine, command, expected):
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_PLAT", "XLA_PYTHON"))}
    arguments = sys.executable, "-c", PLATFORMS, machine, *command.split()
    assert (
        subprocess.check_output(arguments, env=clean, cwd=tmp_path, text=True).strip() == expected
    )


def test_hosts_keep_as_many_images_as_the_smallest_device_can(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(hosts, "gathered", lambda megabytes: np.array([megabytes, 400]))
    assert hardware.detect().room_for_images() == 100 * 2**20


@pytest.fixture
def check(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(rehearsal, "SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    return lambda *flags: (cli.main(["check", "--hardware", *flags]), *capsys.readouterr())


@pytest.mark.long
def test_check_times_each_stage_and_writes_nothing(check, tmp_path):
    status, out, _ = check(f"--config={jobs.CONFIG}")
    rows = [line.split() for line in out.splitlines() if line.startswith("main-")]
    assert [row[0] for row in rows] == ["main-supervised", "main-meta", "main-features"]
    assert all(int(row[1]) > 0 and float(row[-1].rstrip("%")) < 0.2 for row in rows)
    assert (status, list(tmp_path.iterdir())) == (0, [])


@pytest.mark.long
def test_check_fails_on_a_machine_that_computes_wrongly(check, monkeypatch):
    right = layers.convolve

    def wrong(x, kernel, stride, path, train):
        return right(x, kernel if path == "matmul" else kernel[::-1], stride, path, train)

    monkeypatch.setattr(layers, "convolve", wrong)
    monkeypatch.setattr(hardware, "detect", lambda precision: hardware.Hardware())
    status, _, err = check(f"--config={toy.__file__}")
    assert status == 1
    assert "too far from float32 on the CPU: main-supervised, main-features" in err
