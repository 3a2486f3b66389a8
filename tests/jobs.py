"""The toy experiment as real processes, and what they leave."""

import contextlib
import json
import os
import pathlib
import socket
import subprocess
import sys
import time

import chex
import jax
import psutil
import pytest
import toy

from fscil_jax.storage import checkpoints, knowledge_base

HERE = pathlib.Path(__file__).parent
FSCIL, CONFIG = (sys.executable, HERE / "cluster_job.py"), HERE / "toy_cluster.py"
LONG = ("--config.train.epochs=64", "--config.meta.episodes=40", "--config.methods.biag.steps=200")


@contextlib.contextmanager
def job(workdir, *flags, hosts=1, devices=1, command="run", flags_of=lambda host: []):
    """Yields one process per host. Each is told its peers, so that JAX looks for no cluster."""
    command = [*FSCIL, command, f"--workdir={workdir}", *flags, f"--config={CONFIG}"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        peers = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", f"--num_processes={hosts}"]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    options = {
        "env": environment,
        "text": True,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
    }
    with contextlib.ExitStack() as stack:
        processes = []
        for host in range(hosts):
            own = [*peers, f"--process_id={host}"] if hosts > 1 else []
            processes.append(
                stack.enter_context(subprocess.Popen([*command, *own, *flags_of(host)], **options))
            )
            stack.callback(processes[-1].kill)
        yield processes


def finish(workdir, *flags, **shape):
    with job(workdir, *flags, **shape) as processes:
        outputs = [process.communicate(timeout=240) for process in processes]
        assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return outputs


def wait_for(condition, process, pause=0.002):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(pause)


def training(workdir):
    return any(checkpoints.steps(folder) for folder in workdir.glob("checkpoints/supervised-*"))


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def outputs(workdir):
    model = knowledge_base.load(workdir / "model")
    return model.encoders["main"].variables, model.state


def trained(workdir, stage):
    (folder,) = workdir.glob(f"checkpoints/{stage}-*")
    (step,) = checkpoints.steps(folder)
    return jax.tree.leaves(checkpoints.load(step)[0]["variables"]), int(step.name)


def assert_same_run(workdir, unbroken):
    assert results(workdir)["methods"] == results(unbroken)["methods"]
    chex.assert_trees_all_equal(outputs(workdir), outputs(unbroken))
    assert toy.log_of(workdir) == toy.log_of(unbroken)


def require_loopback_alone():
    if any(
        about.isup and not name.startswith("lo") for name, about in psutil.net_if_stats().items()
    ):
        pytest.skip("this needs a network of loopback alone; use its make target")
