"""DINOv2 with PyTorch's fused attention, loaded with the product's variables."""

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


class Block(nn.Module):
    def __init__(self, arrays: dict[str, np.ndarray], number: int) -> None:
        super().__init__()
        for name in ("attention_norm", "qkv", "mix", "mlp_norm", "widen", "narrow"):
            self.add_module(name, _layer(arrays, f"blocks/{name}", number))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        x = x + self.mix(functional.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2))
        return x + self.narrow(functional.gelu(self.widen(self.mlp_norm(x))))


class ViT(nn.Module):
    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        super().__init__()
        self.patches, self.norm = _layer(arrays, "patches"), _layer(arrays, "norm")
        self.blocks = nn.Sequential(*(Block(arrays, number) for number in range(12)))
        for name in ("token", "positions"):
            self.register_buffer(name, torch.tensor(arrays[f"{_ROOT}/{name}"]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        patches = x.unfold(2, 14, 14).unfold(3, 14, 14).permute(0, 2, 3, 4, 5, 1)
        x = self.patches(patches.flatten(3).flatten(1, 2))
        x = torch.cat([self.token.expand(len(x), 1, -1), x], 1) + self.positions
        return self.norm(self.blocks(x)[:, 0])
