"""The job scripts on a real SLURM cluster of one node. `make test-slurm` starts it."""

import csv
import os
import pathlib
import subprocess
import sys
import time

import jobs
import pytest

pytestmark = [pytest.mark.slurm, pytest.mark.slow]
ROOT = jobs.HERE.parent
SLOW_AT_FIRST = """
import os, time
from toy_cluster import get_config
from fscil_jax import trainer

if not os.environ.get("SLURM_RESTART_COUNT"):
    finite = trainer.finite
    trainer.finite = lambda *arguments: time.sleep(5) or finite(*arguments)
"""


@pytest.fixture
def submit(tmp_path):
    """Returns a function that runs a script, and returns its last state and its output."""
    jobs.require_loopback_alone()
    path = f"{pathlib.Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(jobs.HERE), "JAX_PLATFORMS": "cpu"}

    def ask(*command):
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True).strip()

    def run(*arguments):
        small = "--nodes=1", "--cpus-per-task=1", "--gres=none", f"--output={tmp_path}/log"
        number = ask("sbatch", "--parsable", *small, *arguments)
        deadline = time.monotonic() + 600
        while ask("squeue", "--noheader"):
            assert time.monotonic() < deadline, ask("squeue")
            time.sleep(1)
        return ask("scontrol", "show", "job", number), (tmp_path / "log").read_text()

    return run


def test_two_tasks_find_each_other_and_a_time_limit_requeues_and_resumes(submit, tmp_path):
    (config := tmp_path / "slow.py").write_text(SLOW_AT_FIRST)
    limits = "--ntasks-per-node=2", "--time=4", "--signal=B:USR1@120"
    flags = f"--config={config}", f"--workdir={tmp_path / 'a run'}", "--config.train.epochs=192"
    state, log = submit(*limits, "cluster/job.sbatch", *flags)
    assert ("JobState=COMPLETED" in state, "Restarts=1" in state) == (True, True), state + log
    assert "main-supervised: resuming after step" in log
    assert "Traceback" not in log
    assert jobs.results(tmp_path / "a run")["environment"]["hosts"] == 2


def test_an_array_of_seeds_then_compare(submit, tmp_path):
    runs = tmp_path / "runs"
    state, log = submit("--array=0-1", "cluster/seeds.sbatch", runs, f"--config={jobs.CONFIG}")
    assert state.count("JobState=COMPLETED") == 2, state + log
    assert jobs.results(runs / "seed0")["methods"] != jobs.results(runs / "seed1")["methods"]
    table = subprocess.check_output([*jobs.FSCIL, "compare", runs, "--format=csv"], text=True)
    assert {row["Seeds"] for row in csv.DictReader(table.splitlines())} == {"2"}


@pytest.mark.parametrize("flag", ["--fresh", "--config.nonsense=1"])
def test_a_bad_command_fails_once_and_is_not_requeued(submit, flag):
    state, log = submit("--ntasks-per-node=1", "cluster/job.sbatch", "--config=quickstart", flag)
    assert ("JobState=FAILED" in state, "Restarts=0" in state) == (True, True), state
    assert "error: " in log
