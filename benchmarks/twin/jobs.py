"""The twins' side of each case.

Stock is eager float32, as FSCIL codebases run. Tuned adds channels-last, bfloat16, batched
augmentation and episodes, fused optimisers and, on a GPU, `torch.compile`.
"""

import functools
from importlib import metadata
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.twin import networks
from benchmarks.twin.batches import DEVICE, Spec, batches, cutmix
from benchmarks.twin.embedding import embed, embedders, photos
from benchmarks.twin.generator import correcting, episode_loss, unit
from benchmarks.twin.networks import Arrays
from benchmarks.twin.tuning import ON_GPU, autocast, exact_input, tune
from benchmarks.worker import Job

__all__ = ["embed", "generator", "photos", "sessions", "train"]


def about() -> dict[str, Any]:
    versions = {
        name: metadata.version(name)
        for name in ("torch", "openvino", "onnxruntime")[: 1 if ON_GPU else 3]
    }
    return versions | {"device": DEVICE.type, "threads": torch.get_num_threads()}


def device_peak_bytes() -> int | None:
    return torch.cuda.max_memory_allocated() if ON_GPU else None


def train(spec: Spec, arrays: Arrays) -> Job:
    def build() -> nn.Module:
        layers = networks.network(spec, arrays), networks.classifier(arrays)
        return nn.Sequential(*layers).to(DEVICE)

    recipe, model = spec["recipe"], tune(spec, build())
    sgd = {key: recipe[key] for key in ("momentum", "weight_decay", "nesterov")}
    fused = spec["tuned"] or None
    optimiser = torch.optim.SGD(model.parameters(), recipe["learning_rate"], **sgd, fused=fused)
    loader = batches(spec, arrays["images"], arrays["labels"], train=True)

    def run() -> None:
        for images, labels in loader:
            targets = functional.one_hot(labels.to(DEVICE), 60).float()
            images, targets = cutmix(images.to(DEVICE), targets, recipe["cutmix"])
            with autocast(spec):
                loss = functional.cross_entropy(model(images), targets)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        loss.item()

    def probe() -> list[np.ndarray]:
        model, labels = build(), _tensor(arrays["labels"][:8])
        loss = functional.cross_entropy(model(exact_input(spec, arrays["images"][:8])), labels)
        loss.backward()
        return _numpy(loss, model[-1].weight.grad)

    return Job(run, probe)


def generator(spec: Spec, arrays: Arrays) -> Job:
    method, base = spec["method"], _base(arrays)
    drawn = [_tensor(arrays[key]).long() for key in ("queries", "new", "old", "shots")]

    def fit(steps: int) -> torch.Tensor:
        params = {name: x.clone().requires_grad_() for name, x in _params(arrays).items()}
        fused = spec["tuned"] or None
        optimiser = torch.optim.Adam(params.values(), method["learning_rate"], fused=fused)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, method["steps"])
        losses = []
        for queries, *episodes in zip(*(x[:steps] for x in drawn), strict=True):
            one = functools.partial(
                episode_loss, spec, params, base, unit(base["features"][queries])
            )
            if spec["tuned"]:
                loss = torch.vmap(one)(*episodes).mean()
            else:
                loss = torch.stack(
                    [one(*episode) for episode in zip(*episodes, strict=True)]
                ).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            losses.append(loss.detach())
        return torch.stack(losses).cpu()

    return Job(lambda: fit(method["steps"]), lambda: _numpy(fit(3)))


def sessions(spec: Spec, arrays: Arrays) -> Job:
    fast, exact = embedders(spec, arrays)
    params, test, matrix = _params(arrays), arrays["test"], _tensor(arrays["whitening"])
    base = unit(_base(arrays)["means"] @ matrix)
    shots, per_class = arrays["pool"].reshape(8, 25, 32, 32, 3), len(test) // 100
    labels = torch.arange(100, device=DEVICE).repeat_interleave(per_class)

    def add(weights: torch.Tensor, means: torch.Tensor, features: torch.Tensor) -> Any:
        new = features.view(5, 5, -1).mean(1) @ matrix
        generated = correcting(params, spec["method"]["depth"], new, weights, means)
        return torch.cat([weights, generated]), torch.cat([means, new])

    def run() -> None:
        weights = means = base
        cached = fast(test) if spec["cache"] else None
        for session in range(9):
            if session:
                weights, means = add(weights, means, fast(shots[session - 1]))
            seen = len(weights) * per_class
            features = fast(test[:seen]) if cached is None else cached[:seen]
            predictions = (unit(features) @ (weights @ matrix).T).argmax(1)
            (predictions == labels[:seen]).float().mean().item()

    def probe() -> list[np.ndarray]:
        return _numpy(add(*add(base, base, exact(shots[0])), exact(shots[1]))[0][60:])

    return Job(run, probe)


def _base(arrays: Arrays) -> dict[str, torch.Tensor]:
    features = _tensor(arrays["features"])
    means = unit(features.view(60, -1, features.shape[1]).mean(1))
    cosines = (unit(features) @ means.T).view(60, -1, 60)
    lead = cosines.diagonal(dim1=0, dim2=2).mean() - cosines.mean()
    weights = unit(_tensor(arrays["classifier"]))
    return {"features": features, "means": means, "weights": weights, "lead": lead}


def _params(arrays: Arrays) -> dict[str, torch.Tensor]:
    prefix = "generator/"
    return {k.removeprefix(prefix): _tensor(x) for k, x in arrays.items() if k.startswith(prefix)}


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to(DEVICE)


def _numpy(*tensors: torch.Tensor) -> list[np.ndarray]:
    return [tensor.detach().cpu().numpy() for tensor in tensors]
