"""Times a paper's commands on small and large inputs: python -m benchmarks.paper DATA_DIR

DATA_DIR holds CIFAR-100. Each command is a new process, with an empty compilation cache.
"""

import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np
from PIL import Image

from fscil_jax import tables
from fscil_jax.data import sources

WIDTHS = (64, 512, 768, 2048)
Timed = tuple[str, float]


def seconds(folder: pathlib.Path, command: str) -> float:
    """Returns how long one `fscil` command takes in `folder`."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": cache}
        arguments, start = [sys.executable, "-m", "fscil_jax", *command.split()], time.monotonic()
        subprocess.run(arguments, cwd=folder, env=environment, check=True, capture_output=True)
        return time.monotonic() - start


def feature_files(folder: pathlib.Path) -> Iterator[Timed]:
    """The features are noise around a random centre for each class."""
    dataset, rng = sources.load("cifar100", folder / "data"), np.random.default_rng(0)
    for width in WIDTHS:
        noise = rng.standard_normal((len(dataset.labels), width), np.float32)
        rows = rng.standard_normal((100, width), np.float32)[dataset.labels] + width**0.25 * noise
        np.savez(folder / f"{width}.npz", train=rows[~dataset.is_test], test=rows[dataset.is_test])
        for name in ("biag", "baselines") if width <= 512 else ("biag",):
            command = f"run --config=cifar_{name} --config.encoders.main.features={width}.npz"
            command += f" --data_dir=data --workdir={name}{width}"
            yield f"cifar_{name} on features of width {width}", seconds(folder, command)


def sweeps(folder: pathlib.Path) -> Iterator[Timed]:
    command = "sweep --config=quickstart --config.methods.teen.shift="
    for values in ("0.2", ",".join(f"0.{tenths}" for tenths in range(10))):
        took = seconds(folder, f"{command}{values} --workdir=sweep{len(values)}")
        yield f"sweep of the quickstart, {values.count(',') + 1} values of a method's setting", took


def comparisons(folder: pathlib.Path) -> Iterator[Timed]:
    settings = json.loads((folder / "biag64/config.json").read_text())
    for count in (3, 300):
        for number in range(count):
            run = folder / f"copies{count}/{number}"
            run.mkdir(parents=True)
            shutil.copy(folder / "biag64/results.json", run)
            (run / "config.json").write_text(json.dumps(settings | {"seed": number}))
        command = f"compare copies{count} --sessions --figure=figure.pdf"
        yield f"compare of {count} runs, with a figure", seconds(folder, command)


def split_lists(folder: pathlib.Path) -> Iterator[Timed]:
    command = "check --config=cifar_biag --data_dir=data --config.data."
    yield "check with a base session of 300 images", seconds(folder, command + "base_shots=5")
    lists = "lists=data/index_list/cifar100"
    yield "check with own lists of 30,200 images", seconds(folder, command + lists)


def networks(folder: pathlib.Path) -> Iterator[Timed]:
    """The second call counts, since the first may download the weights."""
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(100, 64, 64, 3))):
        (folder / f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"photos/{number % 2}/{number}.png")
    for name in ("timm/resnet18.a1_in1k", "google/siglip-base-patch16-224"):
        for attempt in range(2):
            took = seconds(folder, f"fit photos --encoder=hf:{name} --model={name}{attempt}")
        yield f"fit of 100 photos with hf:{name}", took


def main(data_dir: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, rows = pathlib.Path(name), []
        (folder / "data").symlink_to(pathlib.Path(data_dir).resolve())
        for group in (feature_files, comparisons, split_lists, sweeps, networks):
            for row in group(folder):
                print(*row, file=sys.stderr)
                rows.append(row)
        print(tables.as_markdown(tables.Table("", ["Work", "Seconds"], rows, decimals=1)))


if __name__ == "__main__":
    main(*sys.argv[1:])
