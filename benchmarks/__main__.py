"""Prints the benchmark's tables as Markdown."""

import os
import statistics
import sys
from collections.abc import Sequence

import jax
from absl import app, flags, logging

from benchmarks import photos
from benchmarks.cases import Case, cases
from benchmarks.measure import Result, matmul_limit, measure
from benchmarks.worker import RUNTIMES
from fscil_jax import hardware

TORCH_PYTHON = flags.DEFINE_string("torch_python", sys.executable, "A Python with the peers.")
ONLY = flags.DEFINE_list("only", [], "Names of the rows to run; by default all.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Timed rounds per row.", lower_bound=1)
CONTENDERS = ("product", "stock", "tuned")


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    hardware.configure()
    # The contenders share one device, and compile from scratch.
    os.environ |= {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0],
    }
    rows = cases(accelerator=jax.default_backend() != "cpu")
    names = [*rows, *photos.CASES]
    if argv[1:] or set(ONLY.value) - set(names):
        sys.exit(f"--only takes some of {','.join(names)}")
    chosen = ONLY.value or names
    if beside_twins := {name: rows[name] for name in chosen if name in rows}:
        _compare(beside_twins)
    if alone := [name for name in chosen if name in photos.CASES]:
        _table(["Work", "Measured"], [r for n in alone for r in photos.measure(n, ROUNDS.value)])


def _compare(rows: dict[str, Case]) -> None:
    limits = {dtype: matmul_limit(dtype) for dtype in ("float32", "bfloat16")}
    results = {}
    for name in rows:
        print(f"measuring {name}", file=sys.stderr)
        results[name] = measure(rows[name], TORCH_PYTHON.value, ROUNDS.value)

    timings = [(c, t) for r in results.values() for c, t in r.timings.items()]
    abouts = {c: timing.about for c, timing in timings if c in ("product", "tuned")}
    for contender, about in abouts.items():
        print(f"{contender}:", ", ".join(f"{key} {value}" for key, value in about.items()))
    print("matmul limit:", ", ".join(f"{k} {v / 1e9:.0f} GFLOP/s" for k, v in limits.items()))
    limit = {False: limits[abouts["product"]["dtype"]], True: limits["float32"]}
    _table(
        ["Work", "Per second", "fscil-jax", "Stock", "Tuned", "x stock", "x tuned", "Of limit"],
        [_speed(rows[name], result, limit[result.is_float32]) for name, result in results.items()],
    )
    _table(
        ["Work", "Compile, s (fscil-jax / stock / tuned)", "Peak memory, GB", "Twins' error"],
        [_costs(rows[name], result) for name, result in results.items()],
    )
    _table(
        ["Work", "Contender", "Per second", "fscil-jax is faster by", "Least cosine to float32"],
        [line for name, result in results.items() for line in _each_contender(rows[name], result)],
    )
    if "train_plain" in results:
        share = 1 / statistics.median(results["train_plain"].ratio("bare"))
        print(f"\nThe plain network takes {share:.2f}x its time under a bare jit.")
    if {"draws", "embed_32"} <= results.keys():
        embedding = results["embed_32"]
        test_set = embedding.timings["product"].seconds * 10_000 / embedding.work
        share = results["draws"].timings["product"].seconds / test_set
        print(f"\n100 draws take {share:.2f}x the time of embedding 10,000 test images once.")


def _rate(result: Result, name: str) -> str:
    value = result.work / result.timings[name].seconds
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _ratio(result: Result, name: str) -> str:
    rounds = result.ratio(name)
    return f"{statistics.median(rounds):.2f} ({min(rounds):.2f}-{max(rounds):.2f})"


def _each_contender(case: Case, result: Result) -> list[list[str]]:
    if not set(case.rivals) & set(RUNTIMES):
        return []
    return [
        [case.title, name, _rate(result, name), _ratio(result, name), f"{timing.cosine:.4f}"]
        for name, timing in result.timings.items()
    ]


def _speed(case: Case, result: Result, limit: float) -> list[str]:
    rates = [_rate(result, name) if name in result.timings else "" for name in CONTENDERS]
    ratios = [_ratio(result, name) if name in result.timings else "" for name in CONTENDERS[1:]]
    share = ""
    if result.flops and not case.environment:  # The limit is measured without that environment.
        share = f"{result.flops / result.timings['product'].seconds / limit:.0%}"
    return [case.title, case.unit, *rates, *ratios, share]


def _costs(case: Case, result: Result) -> list[str]:
    timings = [result.timings[name] for name in CONTENDERS if name in result.timings]
    return [
        case.title,
        " / ".join(f"{timing.warm_up:.1f}" for timing in timings),
        " / ".join(f"{timing.peak_bytes / 1e9:.1f}" for timing in timings),
        f"{max(timing.error for timing in timings):.0e}" if case.rivals else "",
    ]


def _table(header: list[str], rows: list[Sequence[str]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    app.run(main)
