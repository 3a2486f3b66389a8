"""Real processes on the loopback address: devices, hosts, signals and resuming."""

import json
import os
import random
import shutil
import signal
import time

import chex
import numpy as np
import pytest
from jobs import LONG, assert_same_run, finish, job, outputs, results, trained, training, wait_for

from fscil_jax.storage import checkpoints

pytestmark = pytest.mark.slow


def apart(workdir):
    return lambda host: [f"--workdir={workdir / 'elsewhere'}"] * host


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    finish(workdir := tmp_path_factory.mktemp("one"))
    return workdir


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    finish(workdir := tmp_path_factory.mktemp("unbroken"), *LONG)
    return workdir


@pytest.mark.parametrize(("hosts", "devices"), [pytest.param(1, 4, marks=pytest.mark.long), (2, 2)])
def test_five_steps_give_the_same_parameters_on_any_devices(
    on_one_device, tmp_path, hosts, devices
):
    """A second host has a folder of its own, and never needs it."""
    (out, err), *others = finish(tmp_path, hosts=hosts, devices=devices, flags_of=apart(tmp_path))
    assert not (tmp_path / "elsewhere").exists()
    environment = results(tmp_path)["environment"]
    assert (environment["hosts"], environment["devices"]) == (hosts, 4)
    for stage in ("supervised", "meta", "biag-training"):
        (actual, steps), (expected, _) = trained(tmp_path, stage), trained(on_one_device, stage)
        a, b = (np.concatenate([leaf.ravel() for leaf in leaves]) for leaves in (actual, expected))
        print(stage, error := np.linalg.norm(a - b) / np.linalg.norm(b))
        assert (steps, error < 1e-4) == (5, True)
    chex.assert_trees_all_close(
        outputs(tmp_path)[1].weights, outputs(on_one_device)[1].weights, atol=1e-3
    )
    assert "Harmonic" in out
    assert "main-meta: 100%" in err
    assert "\r" not in err
    assert not any("Harmonic" in out or "main-meta" in err for out, err in others)


@pytest.mark.long
def test_a_run_killed_at_random_moments_resumes_bit_for_bit(unbroken, tmp_path, kills):
    """A moment is a random share of the run's files being there, and then up to 50 ms."""

    def written(workdir):
        return sum(len(folders) + len(files) for _, folders, files in os.walk(workdir))

    rng, total = random.Random(0), 0.9 * written(unbroken)  # The count varies a little by run.
    for number in range(kills):
        workdir, files = tmp_path / str(number), total * ((number + rng.random()) / kills) ** 2
        with job(workdir, *LONG) as (process,):
            wait_for(lambda: written(workdir) > files, process)  # noqa: B023
            time.sleep(rng.uniform(0, 0.05))
            process.kill()
        print(f"killed with {written(workdir)} files")
        finish(workdir, *LONG)
        assert_same_run(workdir, unbroken)


@pytest.mark.long
def test_sigterm_saves_and_exits_and_a_second_launch_is_refused(unbroken, tmp_path):
    with job(tmp_path, *LONG) as (process,):
        wait_for(lambda: training(tmp_path), process)
        process.send_signal(signal.SIGSTOP)
        with job(tmp_path, *LONG) as (second,):
            assert "another run is using" in second.communicate(timeout=120)[1]
        process.terminate()
        process.send_signal(signal.SIGCONT)
        assert "the same command resumes" in process.communicate(timeout=120)[1]
    assert (process.returncode, second.returncode) == (143, 1)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert trained(tmp_path, "supervised")[1] == last["step"] < 320
    finish(tmp_path, *LONG)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.long
@pytest.mark.parametrize(
    ("victim", "sign"), [(1, "SIGKILL"), (0, "SIGKILL"), (1, "SIGTERM"), (0, "SIGTERM")]
)
def test_a_lost_host_ends_the_job_and_it_resumes(unbroken, tmp_path, victim, sign):
    with job(tmp_path, *LONG, hosts=2) as processes:
        wait_for(lambda: training(tmp_path), processes[0])
        processes[victim].send_signal(signal.Signals[sign])
        err = processes[1 - victim].communicate(timeout=120)[1]
        statuses = [process.wait(timeout=120) for process in processes]
    if sign == "SIGTERM":
        assert statuses == [143, 143], err
    assert 0 not in statuses
    assert "Traceback" not in err
    (folder,) = tmp_path.glob("checkpoints/supervised-*")
    done = checkpoints.steps(folder)[-1].name
    # The first case goes on with the same command, and the others on one device.
    hosts = 2 if (victim, sign) == (1, "SIGKILL") else 1
    assert f" {done}/320 " in finish(tmp_path, *LONG, hosts=hosts, flags_of=apart(tmp_path))[0][1]
    assert not (tmp_path / "elsewhere").exists()
    last = [results(path)["methods"]["biag"]["last"] for path in (tmp_path, unbroken)]
    assert last[0] == pytest.approx(last[1], abs=10)


def test_hosts_in_separate_folders_reuse_what_the_first_has(on_one_device, tmp_path):
    workdir = shutil.copytree(on_one_device, tmp_path / "run")
    (_, err), _ = finish(workdir, hosts=2, flags_of=apart(workdir))
    for stage in ("main-supervised", "main-meta", "main-test-features", "biag-training"):
        assert f"{stage}: reusing" in err
    assert results(workdir)["methods"] == results(on_one_device)["methods"]
    assert not (workdir / "elsewhere").exists()


@pytest.mark.parametrize(
    ("flags_of", "message"),
    [
        (lambda host: [f"--config.seed={host}"], "host 1 has other settings than host 0"),
        (lambda host: [f"--workdir={__file__}"] * (1 - host), "is a file"),
    ],
)
def test_every_host_refuses_before_training_and_says_why(tmp_path, flags_of, message):
    with job(tmp_path, hosts=2, flags_of=flags_of) as processes:
        errors = [process.communicate(timeout=120)[1] for process in processes]
    assert [process.returncode for process in processes] == [1, 1]
    assert all(message in err and "Traceback" not in err for err in errors), errors
    assert not any(tmp_path.iterdir())
