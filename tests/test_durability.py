"""Real processes that write a model: killed, out of disk space, and several at once."""

import random
import subprocess
import sys
import time

import numpy as np
import pytest

import fscil_jax as fscil

pytestmark = pytest.mark.slow
WRITER = """
import itertools, sys, numpy as np, fscil_jax as fscil
folder, writer, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
for i in range(count):
    vector = np.random.default_rng(list(f"{writer}{i}".encode())).normal(size=16)
    fscil.update(folder, lambda model: fscil.add(model, {f"{writer}{i}": vector, "spare": -vector}))
    fscil.update(folder, lambda model: fscil.remove(model, *{"spare"} & {*model.classes}))
    print(f"{writer}{i}", flush=True)
"""
# Ends the process, as SIGKILL would, at Python's n-th operation on the model's files.
DYING = """
import os, sys, numpy as np, fscil_jax as fscil
folder, left = sys.argv[1], int(sys.argv[2])
def hook(event, arguments):
    global left
    changes = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
    if changes or (event == "open" and "w" in str(arguments[1]) and folder in str(arguments[0])):
        left -= 1
        left or os.kill(os.getpid(), 9)
def change(model):
    changed = fscil.add(model, {sys.argv[2]: np.ones(16)})
    sys.addaudithook(hook)
    return changed
fscil.update(folder, change)
"""


@pytest.fixture
def folder(tmp_path):
    fscil.save(fscil.fit({"a": np.eye(16)[:2], "b": np.eye(16)[2:4]}), tmp_path / "model")
    return tmp_path / "model"


def python(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def whole(folder):
    """Returns the classes of a model whose names, statistics and weights agree."""
    model = fscil.load(folder)
    assert model.state.statistics["count"].tolist() == [len(h) for h in model.image_hashes]
    assert np.any(model.state.weights, 1).tolist() == [bool(name) for name in model.names]
    return set(model.classes)


def test_two_writers_lose_no_class_and_a_reader_sees_whole_models(folder):
    with python(WRITER, folder, "x", 5) as first, python(WRITER, folder, "y", 5) as second:
        seen = set()
        while None in (first.poll(), second.poll()):
            before, seen = seen, whole(folder) - {"spare"}
            assert before <= seen
            time.sleep(0.05)
    assert (first.returncode, second.returncode) == (0, 0)
    assert whole(folder) == {"a", "b", *(f"{writer}{i}" for writer in "xy" for i in range(5))}


def test_a_writer_that_is_killed_at_random_loses_nothing_that_it_finished(folder, kills):
    rng, finished = random.Random(0), {"a", "b"}
    for round_ in range(kills):
        with python(WRITER, folder, f"{round_}-", 999) as writer:
            finished.add(writer.stdout.readline().strip())
            time.sleep(rng.uniform(0, 0.5))
            writer.kill()
            finished |= set(writer.stdout.read().split())
        assert finished <= whole(folder)


def test_a_kill_between_file_operations_leaves_the_old_model_or_the_new(folder, kills):
    outcomes = set()
    for operation in np.linspace(2, 28, kills).round().astype(int):
        before = whole(folder)
        with python(DYING, folder, operation) as writer:
            outcomes.add((writer.wait(), whole(folder) != before))
        assert whole(folder) - {str(operation)} == before
        fscil.update(
            folder,
            lambda model: fscil.add(
                model, {"a": np.random.default_rng(len(model.image_hashes[0])).normal(size=16)}
            ),
        )
        assert len(list((folder / "state").iterdir())) == 1
    assert {(-9, False), (-9, True)} <= outcomes


@pytest.mark.parametrize("most", [0, 700])
def test_a_full_disk_leaves_the_old_model(folder, most):
    """A limit on the size of files makes writes fail as they do on a full disk."""
    program = f"""
import resource, sys
from fscil_jax import cli, api
resource.setrlimit(resource.RLIMIT_FSIZE, ({most}, {most}))
sys.exit(cli.main(["remove", "a", "--model={folder}"]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert "File too large" in done.stderr
    assert whole(folder) == {"a", "b"}
    assert [path.name for path in (folder / "state").iterdir()] == ["0"]


def test_no_write_outlives_a_checkpoint_that_failed(tmp_path):
    """With this many arrays, some are still being written when the first one fails."""
    program = """
import resource, sys, numpy as np
from absl import logging
from fscil_jax.errors import UserError
from fscil_jax.storage import checkpoints
logging.get_absl_logger().disabled = True
tree = {str(i): np.random.default_rng(i).normal(size=50_000) for i in range(60)}
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
for attempt in range(5):
    try:
        checkpoints.save(f"{sys.argv[1]}/{attempt}", tree)
    except UserError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("File too large") == 5
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_that_is_removed_while_it_is_read_fails_quietly(tmp_path):
    """A writer removes the old state under a reader, which then tries the new one."""
    program = """
import json, pathlib, sys, zlib, numpy as np
from fscil_jax.storage import checkpoints
tree = {str(i): np.random.default_rng(i).normal(size=20_000) for i in range(60)}
for attempt in range(5):
    path = pathlib.Path(sys.argv[1], str(attempt))
    checkpoints.save(path, tree)
    # As if the checksums had been read just before the largest file went.
    (path / "checksums.json").write_text(json.dumps({"notes.json": zlib.crc32(b"{}")}))
    max(path.rglob("*"), key=lambda file: file.stat().st_size).unlink()
    try:
        checkpoints.load(path)
    except Exception:
        print("failed")
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "failed\n" * 5, "")
