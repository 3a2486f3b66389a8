"""DINOv2 and SigLIP with PyTorch's fused attention, loaded with the product's variables."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional

_ROOT = "encoder/params/network"


def _layer(arrays: dict[str, np.ndarray], path: str, block: int | None = None) -> nn.Module:
    def read(name: str) -> torch.Tensor:
        array = arrays[f"{_ROOT}/{path}/{name}"]
        return torch.tensor(array if block is None else array[block])

    if path.endswith("norm"):
        weight = read("scale")
        layer: nn.Module = nn.LayerNorm(len(weight), 1e-6)
    else:
        weight = read("kernel").T.contiguous()
        layer = nn.Linear(*reversed(weight.shape))
    layer.weight.data, layer.bias.data = weight, read("bias")
    return layer


def _by_head(x: torch.Tensor, parts: int) -> torch.Tensor:
    return x.unflatten(-1, (parts, -1, 64)).permute(2, 0, 3, 1, 4)


def _attend(*queries_keys_values: torch.Tensor) -> torch.Tensor:
    return functional.scaled_dot_product_attention(*queries_keys_values).transpose(1, 2).flatten(2)


class Block(nn.Module):
    def __init__(self, arrays: dict[str, np.ndarray], number: int, gelu: str) -> None:
        super().__init__()
        for name in ("attention_norm", "qkv", "mix", "mlp_norm", "widen", "narrow"):
            self.add_module(name, _layer(arrays, f"blocks/{name}", number))
        self.gelu = nn.GELU(gelu)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.mix(_attend(*_by_head(self.qkv(self.attention_norm(x)), 3).unbind()))
        return x + self.narrow(self.gelu(self.widen(self.mlp_norm(x))))


class Pooling(nn.Module):
    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        super().__init__()
        for name in ("query", "kv", "mix", "mlp_norm", "widen", "narrow"):
            self.add_module(name, _layer(arrays, f"pooling/{name}"))
        self.register_buffer("probe", torch.tensor(arrays[f"{_ROOT}/pooling/probe"]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query = _by_head(self.query(self.probe), 1)[0].expand(len(x), -1, -1, -1)
        x = self.mix(_attend(query, *_by_head(self.kv(x), 2).unbind()))[:, 0]
        return x + self.narrow(functional.gelu(self.widen(self.mlp_norm(x)), approximate="tanh"))


class ViT(nn.Module):
    """DINOv2 if the variables have a class token, else SigLIP."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        super().__init__()
        has_token = f"{_ROOT}/token" in arrays
        self.patches, self.norm = _layer(arrays, "patches"), _layer(arrays, "norm")
        self.side = math.isqrt(self.patches.in_features // 3)
        gelu = "none" if has_token else "tanh"
        self.blocks = nn.Sequential(*(Block(arrays, number, gelu) for number in range(12)))
        self.pooling = None if has_token else Pooling(arrays)
        for name in ("token", "positions") if has_token else ("positions",):
            self.register_buffer(name, torch.tensor(arrays[f"{_ROOT}/{name}"]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.unflatten(3, (-1, self.side)).unflatten(2, (-1, self.side))
        x = self.patches(x.permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2))
        if self.pooling is not None:
            return self.pooling(self.norm(self.blocks(x + self.positions)))
        x = torch.cat([self.token.expand(len(x), 1, -1), x], 1) + self.positions
        return self.norm(self.blocks(x)[:, 0])
