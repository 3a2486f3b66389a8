"""The twins' side of the cases that embed images, in PyTorch or in an inference runtime."""

import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.utils import data

from benchmarks.twin import networks, runtimes
from benchmarks.twin.batches import DEVICE, Spec, batches
from benchmarks.twin.networks import Arrays
from benchmarks.twin.tuning import autocast, exact_input, tune
from benchmarks.worker import PROBED, RUNTIMES, Job


class Embedders(NamedTuple):
    """Functions of uint8 images."""

    fast: Callable[[np.ndarray], torch.Tensor]
    exact: Callable[[np.ndarray], torch.Tensor]  # In float32.


def embedders(spec: Spec, arrays: Arrays) -> Embedders:
    def build() -> torch.nn.Module:
        return networks.network(spec, arrays).to(DEVICE).eval().requires_grad_(False)

    def exact(images: np.ndarray) -> torch.Tensor:
        return build()(exact_input(spec, images))

    def normalised(images: np.ndarray) -> np.ndarray:
        return exact_input(spec, images).contiguous().numpy()

    if spec["contender"] in RUNTIMES:
        examples = normalised(arrays["images"][-8:])
        examples = examples.reshape(-1, spec["runtime_batch"], *examples.shape[1:])
        run = runtimes.converted(spec["contender"], build(), examples, spec.get("given") == "alone")
        return Embedders(lambda images: torch.from_numpy(run(normalised(images))), exact)

    model = tune(spec, build())

    @torch.inference_mode()
    def fast(images: np.ndarray) -> torch.Tensor:
        loader = batches(spec, images, np.zeros(len(images), np.int64), train=False)
        with autocast(spec):
            return torch.cat([model(x.to(DEVICE)).float() for x, _ in loader])

    return Embedders(fast, exact)


def embed(spec: Spec, arrays: Arrays) -> Job:
    return _job([embedders(spec, arrays)], arrays["images"], [arrays["images"]])


def photos(spec: Spec, arrays: Arrays) -> Job:
    def own(name: str) -> Arrays:
        return {key.removeprefix(f"{name}/"): array for key, array in arrays.items()}

    parts = [embedders(spec | part, own(name)) for name, part in spec["encoders"].items()]
    images, given = arrays["images"], spec["given"]
    if given == "files":
        file = pathlib.Path(spec["folder"], "twin.jpg")
        file.write_bytes(arrays["jpeg"].tobytes())
        loader = data.DataLoader(
            _Files([file] * spec["work"]), 4, num_workers=1, persistent_workers=True
        )
        return _job(parts, images, loader)
    return _job(parts, images, images[:, None] if given == "alone" else [images])


def _job(parts: list[Embedders], images: np.ndarray, calls: Any) -> Job:
    def run() -> None:
        for given in calls:
            for part in parts:
                part.fast(np.asarray(given)).cpu()

    return Job(
        run,
        lambda: [part.exact(images[:PROBED]).cpu().numpy() for part in parts],
        lambda: [part.fast(images[:PROBED]).cpu().numpy() for part in parts],
    )


class _Files(data.Dataset):
    def __init__(self, files: list[pathlib.Path]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> np.ndarray:
        with Image.open(self.files[index]) as image:
            image.draft("RGB", (224, 224))  # Decodes at an eighth of the size.
            return np.array(image.resize((224, 224), Image.Resampling.BICUBIC))
