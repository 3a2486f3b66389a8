"""The twins' input: image by image in a DataLoader (stock), or in whole batches (tuned)."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torch.utils import data

Spec = dict[str, Any]
Batch = tuple[torch.Tensor, torch.Tensor]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def normalise(spec: Spec, pixels: torch.Tensor) -> torch.Tensor:
    """Returns float32 images with channels first, from pixels with channels last."""
    mean, std = (torch.tensor(spec[key], device=pixels.device) for key in ("mean", "std"))
    return ((pixels / 255 - mean) / std).movedim(-1, -3)


def _boxes(count: int, area: float, device: Any = None) -> tuple[torch.Tensor, ...]:
    """Returns random crops as shares of an image (left, top, width, height), and flips."""
    share, aspect, top, left, coin = torch.rand(5, count, device=device)
    side, stretch = (area + (1 - area) * share).sqrt(), (4 / 3) ** (aspect - 0.5)
    wide, tall = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)
    return left * (1 - wide), top * (1 - tall), wide, tall, coin < 0.5


class _OneByOne(data.Dataset):
    def __init__(self, spec: Spec, images: np.ndarray, labels: np.ndarray, train: bool) -> None:
        self.spec, self.images, self.labels, self.train = spec, images, labels, train

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image, size = Image.fromarray(self.images[index]), self.spec["size"]
        if self.train:
            left, top, wide, tall, flip = map(float, _boxes(1, self.spec["recipe"]["crop_area"]))
            box = [size * min(edge, 1) for edge in (left, top, left + wide, top + tall)]
            image = image.resize((size, size), Image.Resampling.BILINEAR, box)
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else image
        return normalise(self.spec, torch.from_numpy(np.array(image))).contiguous(), self.labels[
            index
        ]


class _Batched:
    def __init__(self, spec: Spec, images: np.ndarray, labels: np.ndarray, train: bool) -> None:
        self.spec, self.train = spec, train
        self.images, self.labels = torch.from_numpy(images), torch.from_numpy(labels).to(DEVICE)
        self.images = self.images.to(DEVICE) if train else self.images

    def __iter__(self) -> Iterator[Batch]:
        if not self.train:
            # A CPU is fastest on batches that fit its cache.
            size = max(4, 2 ** (15 if DEVICE.type == "cpu" else 20) // self.spec["size"] ** 2)
            for images, labels in zip(
                self.images.split(size), self.labels.split(size), strict=True
            ):
                yield normalise(self.spec, images.to(DEVICE)), labels
            return
        recipe = self.spec["recipe"]
        for rows in torch.randperm(len(self.images), device=DEVICE).split(recipe["batch_size"]):
            images = normalise(self.spec, self.images[rows])
            left, top, wide, tall, flip = _boxes(len(rows), recipe["crop_area"], DEVICE)
            zero, x, y = torch.zeros_like(wide), 2 * left + wide - 1, 2 * top + tall - 1
            theta = torch.stack([torch.where(flip, -wide, wide), zero, x, zero, tall, y], 1)
            grid = functional.affine_grid(theta.view(-1, 2, 3), images.shape, align_corners=False)
            images = functional.grid_sample(
                images, grid, padding_mode="border", align_corners=False
            )
            yield images.contiguous(memory_format=torch.channels_last), self.labels[rows]


def batches(spec: Spec, images: np.ndarray, labels: np.ndarray, train: bool) -> Iterable[Batch]:
    """Returns something that yields one pass over the images each time it is iterated."""
    if spec["tuned"]:
        return _Batched(spec, images, labels, train)
    # Worker processes only help when the network does not need the cores.
    workers = min(8, os.cpu_count() or 1) if DEVICE.type == "cuda" else 0
    return data.DataLoader(
        _OneByOne(spec, images, labels, train),
        batch_size=spec["recipe"]["batch_size"] if train else 100,
        shuffle=train,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=workers > 0,
    )


def cutmix(images: torch.Tensor, targets: torch.Tensor, probability: float) -> Batch:
    coin, area, *centre = torch.rand(4).tolist()
    if coin >= probability:
        return images, targets
    size, half = images.shape[-1], area**0.5 / 2
    y, x = (slice(max(0, round(size * (c - half))), round(size * (c + half))) for c in centre)
    patch = images[..., y, x].roll(1, 0)
    images[..., y, x] = patch
    share = patch.shape[-2] * patch.shape[-1] / size**2
    return images, (1 - share) * targets + share * targets.roll(1, 0)
