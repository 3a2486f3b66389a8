"""The rows that have no twin: your own photos, many classes, and data larger than memory."""

import concurrent.futures
import functools
import io
import itertools
import json
import multiprocessing
import os
import pathlib
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from PIL import Image

import fscil_jax as fscil
from benchmarks.product import clusters, photo_model
from benchmarks.worker import host_peak_bytes
from fscil_jax.api import encoders

Rows = Iterator[tuple[str, str]]


def cold_commands(folder: pathlib.Path, rounds: int) -> Rows:
    """Times each command as a new process, on the default encoder and 80 classes of 5 photos."""
    (photo,) = _copies(jpeg(4000, 3000, quality=92), folder / "photos", 1)
    fscil.save(photo_model(encoders.DEFAULT), folder / "model")
    commands = [
        ("predict", photo),
        ("info",),
        ("explain", "1"),
        ("audit",),
        ("remove", "1"),
        ("undo",),
    ]
    commands += [("add", photo, "--label=new"), ("forget", photo)]
    calls = (functools.partial(_cold, *command, f"--model={folder}/model") for command in commands)
    for command, seconds in zip(commands, _seconds(rounds, *calls), strict=True):
        yield f"`fscil {command[0]}`, a new process", f"{seconds:.2f} s"


def many_classes(folder: pathlib.Path, rounds: int) -> Rows:
    for classes in (1_000, 10_000):
        add, predict, save, size, peak = _apart(_many_classes, folder, classes, rounds)
        yield (
            f"{classes:,} classes of 1,920 features, as sums",
            f"`add` of 5 classes {add:.3f} s, `predict` of 1,000 vectors {predict:.2f} s, "
            f"`save` {save:.2f} s; state {size / 1e6:.0f} MB, peak {peak / 1e9:.2f} GB",
        )


def many_vectors(folder: pathlib.Path, rounds: int) -> Rows:
    for classes, each in ((100, 50), (1_000, 100), (10_000, 10)):
        library, command, written = _apart(_adding, folder / str(classes), classes, each, rounds)
        yield (
            f"`add` of one class to {classes:,} classes of {each} vectors",
            f"{library:.1f} s with `update`, {command:.1f} s in a new process; "
            f"{written} vectors written",
        )
    for keep in ("vectors", "sums"):
        costs = [_apart(_fitting, classes, keep) for classes in (10_000, 20_000)]
        yield (
            f"`fit` of 10,000 and 20,000 classes of 2 vectors, keeping {keep}",
            "; ".join(f"{seconds:.1f} s, peak {peak / 1e9:.2f} GB" for seconds, peak in costs),
        )


def many_photos(folder: pathlib.Path, rounds: int) -> Rows:
    """Runs an epoch of the tiny network and all methods, then names every image."""
    # Stored at 128 px, even 10,000 images are too many to keep; the network sees 16 px.
    settings = "encoders.main.size=16", "encoders.main.resize=128", "data.base_classes=15"
    shorter = "train.epochs=1", "methods.biag.steps=1", "methods.biag_literal.steps=1"
    for count in (10_000, 100_000):
        photos, run = folder / str(count), folder / f"run{count}"
        for label in range(20):
            _copies(jpeg(160, 120, seed=label), photos / str(label), count // 20)
        flags = [f"--config.{flag}" for flag in (*settings, *shorter, f"data.name=folder:{photos}")]
        training = "run", "--config=quickstart", f"--workdir={run}", *flags
        whole = _apart(_command, *training)
        peak = json.loads((run / "results.json").read_text())["memory"]["train"]["host"]
        yield f"`fscil run`, {count:,} JPEGs, streamed", f"{whole}; {peak:.2f} GB in training"
        naming = "predict", str(photos), f"--model={run}/model", "--format=csv"
        yield f"`fscil predict`, {count:,} JPEGs", _apart(_command, *naming)


CASES = {case.__name__: case for case in (cold_commands, many_classes, many_vectors, many_photos)}


def measure(name: str, rounds: int) -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        return list(CASES[name](pathlib.Path(folder), rounds))


def _many_classes(folder: pathlib.Path, classes: int, rounds: int) -> tuple[float, ...]:
    vectors = np.random.default_rng(0).standard_normal((classes + 5, 1920), np.float32)
    named = [(str(i), np.stack([row, row + 1])) for i, row in enumerate(vectors)]
    model = fscil.add(fscil.fit(dict(named[:100]), keep="sums"), dict(named[100:classes]))
    saves = (folder / f"{classes}-{number}" for number in range(rounds + 1))
    seconds = _seconds(
        rounds,
        lambda: jax.block_until_ready(fscil.add(model, dict(named[classes:])).state),
        lambda: fscil.predict(model, vectors[:1000]),
        lambda: fscil.save(model, next(saves)),
    )
    return *seconds, sum(x.nbytes for x in jax.tree.leaves(model.state)), host_peak_bytes()


def _adding(folder: pathlib.Path, classes: int, each: int, rounds: int) -> tuple[float, float, int]:
    """Returns the seconds of an `add` with its loading and saving, warm and cold, and its rows."""
    fscil.save(fscil.fit(clusters(classes, each)), folder)
    before, names = {*(folder / "vectors").iterdir()}, itertools.count()

    def add() -> None:
        new = {f"new{(number := next(names))}": clusters(1, 5, seed=1 + number)["0"]}
        fscil.update(folder, lambda model: fscil.add(model, new))

    add()
    written = sum(len(np.load(file)) for file in {*(folder / "vectors").iterdir()} - before)
    program = (
        "import sys, numpy, fscil_jax as f; x = numpy.random.default_rng().normal(size=(5, 1536)); "
        "f.update(sys.argv[1], lambda model: f.add(model, {str(x.sum()): x}))"
    )
    cold = functools.partial(subprocess.run, [sys.executable, "-c", program, folder], check=True)
    warm_seconds, cold_seconds = _seconds(rounds, add, cold)
    return warm_seconds, cold_seconds, written


def _fitting(classes: int, keep: str) -> tuple[float, int]:
    given, start = clusters(classes, 2), time.perf_counter()
    jax.block_until_ready(fscil.fit(given, keep=keep).state)
    return time.perf_counter() - start, host_peak_bytes()


def _cold(*arguments: str) -> None:
    """Runs `fscil` with its compilation cache."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_ENABLE_COMPILATION_CACHE"}
    command = [sys.executable, "-m", "fscil_jax", *arguments]
    subprocess.run(command, env=environment, check=True, capture_output=True)


def _command(*arguments: str) -> str:
    """Returns the time and the peak memory of `fscil`. Call it apart from any other child."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fscil_jax", *arguments], check=True, capture_output=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return f"{time.perf_counter() - start:.0f} s, peak {peak / 1e9:.2f} GB"


def jpeg(width: int, height: int, quality: int = 85, seed: int = 0) -> bytes:
    """Returns smooth colours under grain, which compress about as well as a photograph."""
    rng, file = np.random.default_rng(seed), io.BytesIO()
    smooth = Image.fromarray(rng.integers(30, 220, (30, 40, 3), np.uint8)).resize((width, height))
    grain = rng.integers(16, size=(height, width, 1), dtype=np.uint8)
    Image.fromarray(np.minimum(smooth, 239) + grain).save(file, "JPEG", quality=quality)
    return file.getvalue()


def _copies(content: bytes, folder: pathlib.Path, count: int) -> list[str]:
    folder.mkdir(parents=True)
    (folder / "0.jpg").write_bytes(content)
    for number in range(1, count):
        (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")
    return [f"{folder}/{number}.jpg" for number in range(count)]


def _seconds(rounds: int, *functions: Callable[[], object]) -> list[float]:
    """Returns each function's median time over interleaved rounds, after a warm-up."""
    times = np.zeros((rounds + 1, len(functions)))
    for round_, column in np.ndindex(times.shape):
        start = time.perf_counter()
        functions[column]()
        times[round_, column] = time.perf_counter() - start
    return [statistics.median(column) for column in times[1:].T]


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns the result of a call in a new process, whose peak memory is then its own."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
