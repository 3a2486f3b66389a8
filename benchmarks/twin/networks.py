"""The product's networks as ordinary PyTorch modules, loaded with the same variables."""

from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.twin.vit import ViT

Arrays = dict[str, np.ndarray]


def conv_norm(arrays: Arrays, path: str, stride: int, norm_path: str = "") -> nn.Sequential:
    def read(collection: str, name: str) -> torch.Tensor:
        layer = path if name == "kernel" else norm_path or path
        return torch.tensor(arrays[f"encoder/{collection}/network/{layer}/{name}"])

    kernel = read("params", "kernel").permute(3, 2, 0, 1).contiguous()
    filters, channels, size, _ = kernel.shape
    conv = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    norm = nn.BatchNorm2d(filters)
    conv.weight.data = kernel
    norm.weight.data, norm.bias.data = read("params", "scale"), read("params", "bias")
    norm.running_mean, norm.running_var = (
        read("batch_stats", "mean"),
        read("batch_stats", "var" if norm_path else "variance"),
    )
    return nn.Sequential(conv, norm)


class Block(nn.Module):
    def __init__(self, arrays: Arrays, path: str, stride: int) -> None:
        super().__init__()
        self.first = conv_norm(arrays, f"{path}/first", stride)
        self.second = conv_norm(arrays, f"{path}/second", 1)
        projects = f"encoder/params/network/{path}/shortcut/kernel" in arrays
        self.shortcut = conv_norm(arrays, f"{path}/shortcut", stride) if projects else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.second(self.first(x).relu_())
        return y.add_(self.shortcut(x)).relu_()


class SmallStage(nn.Module):
    def __init__(self, arrays: Arrays, name: str) -> None:
        super().__init__()
        conv, norm = conv_norm(arrays, f"{name}_entry", 1)
        self.entry = nn.Sequential(conv, nn.MaxPool2d(2), norm)
        self.first = conv_norm(arrays, f"{name}_first", 1)
        self.second = conv_norm(arrays, f"{name}_second", 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.entry(x).relu_()
        return x + self.second(self.first(x).relu_()).relu_()


class Stage12(nn.Module):
    def __init__(self, arrays: Arrays, name: str) -> None:
        super().__init__()
        first, second, third, self.shortcut = (
            conv_norm(arrays, f"{name}_{part}", 1)
            for part in ("first", "second", "third", "shortcut")
        )
        self.relu, self.pool = nn.LeakyReLU(0.1, inplace=True), nn.MaxPool2d(2)
        self.main = nn.Sequential(first, self.relu, second, self.relu, third)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.relu(self.pool(self.main(x).add_(self.shortcut(x))))


def network(spec: dict[str, Any], arrays: Arrays) -> nn.Module:
    """Returns a module from normalised images to the last layer's features."""
    if spec["network"].startswith(("dinov2", "siglip")):
        return ViT(arrays)
    if spec["network"] == "resnet12":
        layers: list[nn.Module] = [Stage12(arrays, name) for name in spec["stages"]]
    elif spec["network"] == "plain":
        convs = [conv_norm(arrays, f"Conv_{i}", 2, f"BatchNorm_{i}") for i in range(3)]
        layers = [layer for conv in convs for layer in (conv, nn.ReLU(inplace=True))]
    elif spec["network"] == "small":
        layers = [SmallStage(arrays, name) for name in spec["stages"][:-1]]
        layers += [conv_norm(arrays, "last", 1), nn.ReLU(inplace=True)]
    else:
        large = spec["network"] == "resnet18_224"
        layers = [conv_norm(arrays, "stem", 2 if large else 1), nn.ReLU(inplace=True)]
        layers += [nn.MaxPool2d(3, 2, 1)] if large else []
        for stage, name in enumerate(spec["stages"]):
            layers += [Block(arrays, f"{name}_0", 2 if stage else 1), Block(arrays, f"{name}_1", 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def classifier(arrays: Arrays) -> nn.Linear:
    weights = torch.tensor(arrays["encoder/params/classifier"])
    layer = nn.Linear(*reversed(weights.shape), bias=False)
    layer.weight.data = weights
    return layer
