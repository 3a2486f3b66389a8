"""Runs the contenders of a case in turn, and checks that they compute the same function."""

import contextlib
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cases import Case
from benchmarks.worker import JAX_CONTENDERS

TOLERANCE = 1e-3  # Relative, in float32.


class Timing(NamedTuple):
    """One contender's result."""

    rounds: list[float]  # Seconds.
    warm_up: float  # What the first round took beyond the others: mostly compilation.
    peak_bytes: int
    error: float  # Relative difference from the product's values.
    cosine: float | None  # The least between an image's timed features and its float32 ones.
    about: dict[str, Any]

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)


class Result(NamedTuple):
    """A case's work per round, and each contender's timing."""

    work: int
    flops: float | None
    timings: dict[str, Timing]
    is_float32: bool  # Whatever the hardware has.

    def ratio(self, rival: str) -> list[float]:
        """Returns how many times faster the product was in each round."""
        pairs = zip(self.timings[rival].rounds, self.timings["product"].rounds, strict=True)
        return [theirs / ours for theirs, ours in pairs]


def measure(case: Case, torch_python: str, rounds: int) -> Result:
    """Returns the result of one warm-up and `rounds` interleaved rounds."""
    spec, arrays = case.inputs()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        pathlib.Path(folder, "spec.json").write_text(json.dumps(spec))
        np.savez(pathlib.Path(folder, "arrays.npz"), **arrays)

        def start(name: str) -> subprocess.Popen:
            python = sys.executable if name in JAX_CONTENDERS else torch_python
            command = [python, "-m", "benchmarks.worker", name, folder]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            environment = {**os.environ, **case.environment}
            return stack.enter_context(
                subprocess.Popen(command, **pipes, env=environment, text=True, bufsize=1)
            )

        workers = {name: start(name) for name in ("product", *case.rivals)}
        about = _ask(workers, "about")
        # On an accelerator the warm-up is compilation, which the host's cores can share.
        first = _ask(workers, "run", together=jax.default_backend() != "cpu")
        times = [_ask(workers, "run") for _ in range(rounds)]
        memory, probes = _ask(workers, "memory"), _ask(workers, "probe")
        cosines = _ask(workers, "cosine")

    timings = {}
    for name in workers:
        pairs = zip(probes[name], probes["product"], strict=True)
        errors = [np.linalg.norm(np.subtract(a, b)) / np.linalg.norm(b) for a, b in pairs]
        error = float(np.max(errors, initial=0))
        if not error < TOLERANCE:
            sys.exit(f"{case.title}: the {name} twin differs from the product by {error:.1e}")
        seconds = [round_[name] for round_ in times]
        warm_up = max(0, first[name] - statistics.median(seconds))
        timings[name] = Timing(seconds, warm_up, memory[name], error, cosines[name], about[name])
    return Result(spec["work"], spec.get("flops"), timings, spec.get("precision") == "float32")


def _ask(workers: dict[str, Any], command: str, together: bool = False) -> dict[str, Any]:
    if not together:
        return {n: _ask({n: w}, command, together=True)[n] for n, w in workers.items()}
    for worker in workers.values():
        print(command, file=worker.stdin)
    answers = {name: worker.stdout.readline() for name, worker in workers.items()}
    if stopped := [name for name, answer in answers.items() if not answer]:
        sys.exit(f"the {stopped[0]} contender stopped; its error is above")
    return {name: json.loads(answer) for name, answer in answers.items()}


def matmul_limit(dtype: str) -> float:
    """Returns the best FLOP/s of a large matrix product."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix, best = jax.random.normal(jax.random.key(0), (size, size), dtype), 0.0
    for output in {dtype, "float32"}:  # Some JAX versions are fast for only one of the two.
        product = jax.jit(lambda a, output=output: jnp.dot(a, a, preferred_element_type=output))
        for _ in range(10):
            start = time.perf_counter()
            product(matrix).block_until_ready()
            best = max(best, 2 * size**3 / (time.perf_counter() - start))
    return best
