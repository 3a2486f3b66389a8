"""Runs and models in a gs:// bucket, against a local emulator. `make test-bucket` runs these."""

import concurrent.futures
import contextlib
import itertools
import socket
import subprocess
import sys

import jobs
import numpy as np
import pytest
import toy
from PIL import Image

import fscil_jax as fscil
from fscil_jax import cli, paths
from fscil_jax.storage import knowledge_base, locks, workdir

pytestmark = [pytest.mark.bucket, pytest.mark.slow]
LONGER = "--config.train.epochs=32"
VECTORS = {name: np.eye(8)[i] + np.eye(8)[5:] / 9 for i, name in enumerate("abcde")}


def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", 9023)) == 0


@pytest.fixture(scope="module", autouse=True)
def emulator(tmp_path_factory):
    jobs.require_loopback_alone()
    start = "start", "--host=127.0.0.1", "--port=9023", "--in-memory", "--default-bucket=bucket"
    command = sys.executable, "-m", "gcp_storage_emulator", *start, "--quiet"
    with (
        subprocess.Popen(
            command, cwd=tmp_path_factory.mktemp("emulator"), stderr=subprocess.DEVNULL
        ) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        import fsspec

        patch.setenv("STORAGE_EMULATOR_HOST", "http://127.0.0.1:9023")
        patch.setenv("FSSPEC_GCS_TOKEN", "anon")  # So nothing looks for credentials.
        patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # The emulator has no gRPC.
        fsspec.config.set_conf_env(fsspec.config.conf)
        jobs.wait_for(is_listening, server, 0.1)
        yield
        server.kill()


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield paths.as_path(f"gs://bucket/{tmp_path.name}/é 1")
    assert not list(tmp_path.glob("gs*"))


def small():
    return fscil.fit({name: VECTORS[name] for name in "ab"})


def adding(name):
    return lambda model: fscil.add(model, {name: VECTORS[name]})


def test_a_run_is_killed_resumes_and_its_model_answers(place, tmp_path, capsys):
    with jobs.job(place, LONGER) as (process,):
        jobs.wait_for(lambda: jobs.training(place), process, 0.1)
        process.kill()
    with jobs.job(place, LONGER) as (process,):
        while "resuming after step" not in process.stderr.readline():
            assert process.poll() is None
        with pytest.raises(fscil.UserError, match="another run is using"), workdir.locked(place):
            pass
        assert (process.communicate(timeout=240), process.returncode)[1] == 0
    jobs.finish(tmp_path / "unbroken", LONGER)
    jobs.assert_same_run(place, tmp_path / "unbroken")

    Image.fromarray(toy.load().images[-1]).save("photo.png")
    assert cli.main(["predict", "photo.png", f"--model={place}/model", "--format=csv"]) == 0
    assert ",class 11," in capsys.readouterr().out
    assert cli.main(["add", "photo.png", "--label=mine", f"--model={place}/model"]) == 0
    assert cli.main(["compare", str(place.parent), "unbroken", f"--baseline={place}"]) == 0

    assert cli.main(["analyse", "neighbours", str(place)]) == 0
    assert (place / "analyses/neighbours.csv").read_text().startswith("New class")

    # Other settings move the outputs aside, with the class that was added.
    jobs.finish(place, LONGER, "--config.draws=1")
    (earlier,) = (place / "earlier").iterdir()
    assert "mine" in {*fscil.load(earlier / "model").names} - {*fscil.load(place / "model").names}


def test_two_writers_lose_no_class(place):
    fscil.save(small(), place)
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda name: fscil.update(place, adding(name)), "cde"))
    assert fscil.load(place).classes == tuple("abcde")
    with pytest.raises(fscil.UserError, match="already holds a model"):
        fscil.save(small(), place)


@pytest.mark.parametrize("work", ["update", "move"])
def test_a_writer_that_dies_at_any_request_loses_nothing(place, monkeypatch, work):
    class Killed(BaseException):
        pass

    def dying(real):
        def request(path, *arguments):
            if paths.in_bucket(path) and locks.CLAIMS not in path.parts and next(left) <= 0:
                raise Killed
            return real(path, *arguments)

        return request

    before, is_finished, allowed = small(), False, -5
    while not is_finished:
        allowed += 5
        source, target, left = (
            place / f"{allowed}",
            place / f"to{allowed}",
            itertools.count(allowed, -1),
        )
        fscil.save(before, source)
        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            for name in ("write_bytes", "unlink"):
                patch.setattr(type(place), name, dying(getattr(type(place), name)))
            fscil.update(source, adding("c")) if work == "update" else locks.move(source, target)
            is_finished = True
        whole = [
            fscil.load(path).classes for path in (source, target) if knowledge_base.exists(path)
        ]
        assert whole
        assert set(whole) <= {("a", "b"), ("a", "b", "c")}
        if not knowledge_base.exists(source):
            fscil.save(before, source)
        assert "d" in fscil.update(source, adding("d")).classes
    assert allowed > 12


def test_a_bucket_that_does_not_exist_is_named_and_not_made(capsys):
    assert cli.main(["run", f"--config={jobs.CONFIG}", "--workdir=gs://absent/run"]) == 1
    assert capsys.readouterr().err == "error: cannot open the bucket absent: it does not exist\n"


def test_a_bucket_that_stops_answering_gives_one_line(place, monkeypatch, capsys):
    import gcsfs

    async def failing(*arguments, **options):
        raise gcsfs.retry.HttpError({"code": 503, "message": "Service unavailable"})

    monkeypatch.setattr(gcsfs.core.GCSFileSystem, "_request", failing)
    assert cli.main(["info", f"--model={place}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
