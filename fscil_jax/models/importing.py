"""Turns the tensors of published PyTorch checkpoints into these modules' variables."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from fscil_jax.errors import require
from fscil_jax.models.resnet import ResNet
from fscil_jax.models.vit import ViT

Take = Callable[[str], np.ndarray]
Flat = dict[str, np.ndarray]  # By paths such as "params/stem/kernel".

# Classifiers, pretraining aids and CLIP's text encoder.
_UNUSED = (
    r"(fc|classifier|pooler|transformer|ln_final|token_embedding)\..*|.*num_batches_tracked"
    r"|embeddings\.mask_token|logit_scale|positional_embedding|text_projection"
)
# Each layout's names for a block, and for the layers in it.
_BLOCKS = {
    "vit": (
        "encoder.layer",
        {
            "attention_norm": "layernorm_before",
            "mix": "attention.output.dense",
            "mlp_norm": "layernorm_after",
            "widen": "intermediate.dense",
            "narrow": "output.dense",
        },
    ),
    "dinov2": (
        "encoder.layer",
        {
            "attention_norm": "norm1",
            "mix": "attention.output.dense",
            "mlp_norm": "norm2",
            "widen": "mlp.fc1",
            "narrow": "mlp.fc2",
        },
    ),
    "clip": (
        "visual.transformer.resblocks",
        {
            "attention_norm": "ln_1",
            "mix": "attn.out_proj",
            "mlp_norm": "ln_2",
            "widen": "mlp.c_fc",
            "narrow": "mlp.c_proj",
        },
    ),
}


def convert(
    tensors: Mapping[str, np.ndarray], layout: str, module: Any, size: int
) -> dict[str, Any]:
    """Returns `module`'s variables for inputs of `size`. Missing and unknown tensors are errors."""
    left = {name.removeprefix("vit."): tensor for name, tensor in tensors.items()}

    def take(name: str) -> np.ndarray:
        require(name in left, f"it has no tensor {name}")
        return np.asarray(left.pop(name), np.float32)

    flat = _resnet(take, module) if layout == "resnet" else _vit(take, layout, module, size)
    unknown = [name for name in left if not re.fullmatch(_UNUSED, name)]
    require(not unknown, f"it has unknown tensors, such as {unknown[:1]}")
    images = jax.ShapeDtypeStruct((1, size, size, 3), np.float32)
    shapes = jax.eval_shape(module.init, jax.random.key(0), images)
    for path, wanted in traverse_util.flatten_dict(shapes, sep="/").items():
        shape = flat[path].shape
        require(shape == wanted.shape, f"its {path} has shape {shape}, not {wanted.shape}")
    return traverse_util.unflatten_dict(flat, sep="/")


def _resnet(take: Take, module: ResNet) -> Flat:
    """From torchvision's names."""
    layers = {"stem": ("conv1", "bn1")}
    for stage, name in enumerate(module.layers):
        for i in range(module.blocks[stage]):
            block = f"layer{stage + 1}.{i}."
            layers[f"{name}_{i}/first"] = block + "conv1", block + "bn1"
            layers[f"{name}_{i}/second"] = block + "conv2", block + "bn2"
            if stage > 0 and i == 0:
                layers[f"{name}_{i}/shortcut"] = block + "downsample.0", block + "downsample.1"
    flat = {}
    for path, (convolution, norm) in layers.items():
        flat[f"params/{path}/kernel"] = take(f"{convolution}.weight").transpose(2, 3, 1, 0)
        flat |= {f"params/{name}": x for name, x in _layer(take, path, norm).items()}
        flat[f"batch_stats/{path}/mean"] = take(f"{norm}.running_mean")
        flat[f"batch_stats/{path}/variance"] = take(f"{norm}.running_var")
    return flat


def _vit(take: Take, layout: str, module: ViT, size: int) -> Flat:
    """From the names of Hugging Face's transformers, or of OpenCLIP."""
    if layout == "clip":
        token, positions = take("visual.class_embedding"), take("visual.positional_embedding")
        kernel, bias = take("visual.conv1.weight"), np.zeros_like(token)
        flat = {"out/kernel": take("visual.proj"), **_layer(take, "norm", "visual.ln_post")}
        flat |= _layer(take, "first_norm", "visual.ln_pre")
    else:
        token, positions = take("embeddings.cls_token"), take("embeddings.position_embeddings")[0]
        kernel = take("embeddings.patch_embeddings.projection.weight")
        bias = take("embeddings.patch_embeddings.projection.bias")
        flat = _layer(take, "norm", "layernorm")
    flat |= {
        "token": token.reshape(1, 1, -1),
        "positions": _resampled(positions, size // module.patch)[None],
        "patches/kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)),
        "patches/bias": bias,
    }
    blocks = [_block(take, layout, number) for number in range(module.depth)]
    flat |= {f"blocks/{name}": np.stack([block[name] for block in blocks]) for name in blocks[0]}
    return {f"params/{name}": value for name, value in flat.items()}


def _block(take: Take, layout: str, number: int) -> Flat:
    prefix, names = f"{_BLOCKS[layout][0]}.{number}.", _BLOCKS[layout][1]

    def qkv(kind: str) -> np.ndarray:
        if layout == "clip":
            return take(f"{prefix}attn.in_proj_{kind}").T
        parts = (f"{prefix}attention.attention.{part}.{kind}" for part in ("query", "key", "value"))
        return np.concatenate([take(part) for part in parts]).T

    flat = {"qkv/kernel": qkv("weight"), "qkv/bias": qkv("bias")}
    for ours, theirs in names.items():
        flat |= _layer(take, ours, prefix + theirs)
    if layout == "dinov2":
        for layer, theirs in (("mix", "layer_scale1"), ("narrow", "layer_scale2")):
            scale = take(f"{prefix}{theirs}.lambda1")
            flat |= {key: flat[key] * scale for key in (f"{layer}/kernel", f"{layer}/bias")}
    return flat


def _layer(take: Take, ours: str, theirs: str) -> Flat:
    """Returns a linear layer's or a normalisation's parameters."""
    weight = take(f"{theirs}.weight")
    kind = "scale" if weight.ndim == 1 else "kernel"
    return {f"{ours}/{kind}": weight.T, f"{ours}/bias": take(f"{theirs}.bias")}


def _resampled(positions: np.ndarray, grid: int) -> Any:
    """Returns the class token's position, then the patches' on a new grid."""
    side = round((len(positions) - 1) ** 0.5)
    if side == grid:
        return positions
    method, shape = jax.image.ResizeMethod.CUBIC_PYTORCH, (grid, grid, positions.shape[1])
    patches = jax.image.resize(positions[1:].reshape(side, side, -1), shape, method, False)
    return jnp.concatenate([positions[:1], patches.reshape(grid * grid, -1)])
