"""Turns the tensors of published PyTorch checkpoints into these modules' variables."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from fscil_jax.errors import UserError, require
from fscil_jax.models.layouts import PREFIX, UNUSED, Layout, ResNetLayout, ViTLayout
from fscil_jax.models.vit import ViT

Take = Callable[[str], np.ndarray]
Flat = dict[str, np.ndarray]  # By paths such as "params/stem/kernel".


def convert(
    names: Iterable[str], read: Take, layout: Layout, module: Any, size: int
) -> dict[str, Any]:
    """Returns `module`'s variables for inputs of `size`. Missing and unknown tensors are errors.

    `read` is called only for the tensors that the module needs.
    """
    left = {re.sub(PREFIX, "", name): name for name in names}

    def take(name: str) -> np.ndarray:
        require(name in left, f"it has no tensor {name}")
        return np.asarray(read(left.pop(name)), np.float32)

    images = jax.ShapeDtypeStruct((1, size, size, 3), np.float32)
    wanted = jax.eval_shape(module.init, jax.random.key(0), images)
    try:
        if isinstance(layout, ResNetLayout):
            flat = _resnet(take, layout, wanted["params"])
        else:
            flat = _vit(take, layout, module, size)
    except ValueError as error:  # NumPy could not reshape, join or scale them.
        raise UserError(f"its tensors have other shapes: {error}") from error
    unknown = [name for name in left if not re.fullmatch(UNUSED, name)]
    require(not unknown, f"it has unknown tensors, such as {unknown[:1]}")
    for path, variable in traverse_util.flatten_dict(wanted, sep="/").items():
        shape = flat[path].shape
        require(shape == variable.shape, f"its {path} has shape {shape}, not {variable.shape}")
    return traverse_util.unflatten_dict(flat, sep="/")


def _resnet(take: Take, layout: ResNetLayout, wanted: dict[str, Any]) -> Flat:
    in_block = {
        ours: tuple(name.format(number=number) for name in layout.layer)
        for number, ours in enumerate(("first", "second", "third"), start=layout.first)
    } | {"shortcut": layout.shortcut}
    layers: dict[str, tuple[str, ...]] = {"stem": layout.stem}
    blocks = [name.rpartition("_") for name in wanted if name != "stem"]
    stages = len({stage for stage, _, _ in blocks})
    for stage, _, number in blocks:
        earlier = stages - 1 if stage == "last" else int(stage.removeprefix("stage")) - 1
        prefix = layout.block.format(stage=layout.first + earlier, number=number)
        for layer in wanted[f"{stage}_{number}"]:
            layers[f"{stage}_{number}/{layer}"] = tuple(prefix + name for name in in_block[layer])
    flat = {}
    for path, (convolution, norm) in layers.items():
        flat[f"params/{path}/kernel"] = take(f"{convolution}.weight").transpose(2, 3, 1, 0)
        flat |= _layer(take, f"params/{path}", [f"{norm}."])
        flat[f"batch_stats/{path}/mean"] = take(f"{norm}.running_mean")
        flat[f"batch_stats/{path}/variance"] = take(f"{norm}.running_var")
    return flat


def _vit(take: Take, layout: ViTLayout, module: ViT, size: int) -> Flat:
    names = layout.layers
    flat = _layer(take, "patches", [names["patches"]], layout.patch_bias)
    flat |= _tokens(take, layout, module, size // module.patch)
    if module.first_norm:
        flat |= _layer(take, "first_norm", [names["first_norm"]])
    blocks = [_block(take, layout, number) for number in range(module.depth)]
    flat |= {f"blocks/{name}": np.stack([block[name] for block in blocks]) for name in blocks[0]}
    flat |= _layer(take, "norm", [names["norm"]])
    if module.pooling == "attention":
        flat |= _pooling(take, layout)
    if module.projection:
        # A linear layer's "weight" is outputs by inputs. OpenCLIP stores the matrix itself.
        kernel = take(names["out"])
        flat["out/kernel"] = kernel.T if names["out"].endswith("weight") else kernel
    return {f"params/{name}": value for name, value in flat.items()}


def _tokens(take: Take, layout: ViTLayout, module: ViT, grid: int) -> Flat:
    """Returns the class token, the registers, and the positions of that token and the patches."""

    def rows(name: str) -> np.ndarray:
        tensor = take(layout.layers[name])
        return tensor.reshape(-1, *tensor.shape[-1:])

    stored, patches = np.split(rows("positions"), [layout.leading_positions])
    # Tokens that the file gives no position get zeros.
    leading = np.pad(stored, [(0, module.class_token + module.registers - len(stored)), (0, 0)])
    of_token, of_registers = np.split(leading, [int(module.class_token)])
    flat = {"positions": _positions(of_token, patches, grid, layout.antialias)[None]}
    if module.class_token:
        flat["token"] = rows("token")[None]
    if module.registers:
        registers = rows("registers")
        require(len(registers) == module.registers, f"it has {len(registers)} register tokens")
        flat["registers"] = (registers + of_registers)[None]
    return flat


def _positions(of_token: np.ndarray, patches: np.ndarray, grid: int, antialias: bool) -> Any:
    """Returns any class token's position, then the patches' on a grid of this side."""
    side = math.isqrt(len(patches))
    require(side**2 == len(patches), f"its {len(patches)} positions of patches are not a square")
    if side == grid:
        return np.concatenate([of_token, patches])
    # With antialiasing, PyTorch's bicubic kernel is the usual one, and without it is its own.
    method = jax.image.ResizeMethod.CUBIC if antialias else jax.image.ResizeMethod.CUBIC_PYTORCH
    shape = grid, grid, patches.shape[1]
    resampled = jax.image.resize(patches.reshape(side, side, -1), shape, method, antialias)
    return jnp.concatenate([of_token, resampled.reshape(grid * grid, -1)])


def _block(take: Take, layout: ViTLayout, number: int) -> Flat:
    prefix = layout.block.format(number=number)
    flat: Flat = {}
    for ours, theirs in layout.block_layers.items():
        parts = [prefix + part for part in ([theirs] if isinstance(theirs, str) else theirs)]
        flat |= _layer(take, ours, parts, has_bias=ours != "qkv" or layout.qkv_bias)
    for layer, theirs in zip(("mix", "narrow"), layout.scales, strict=False):
        scale = take(prefix + theirs)
        flat |= {key: flat[key] * scale for key in (f"{layer}/kernel", f"{layer}/bias")}
    return flat


def _pooling(take: Take, layout: ViTLayout) -> Flat:
    names = {ours: theirs for ours, theirs in layout.layers.items() if ours.startswith("pooling/")}
    flat = {"pooling/probe": take(names.pop("pooling/probe"))}
    for ours, theirs in names.items():
        flat |= _layer(take, ours, [theirs])
    if "pooling/qkv" in names:  # The query is of the probe, and the other two are of the patches.
        for kind in ("kernel", "bias"):
            joined = flat.pop(f"pooling/qkv/{kind}")
            parts = np.split(joined, [joined.shape[-1] // 3], -1)
            flat[f"pooling/query/{kind}"], flat[f"pooling/kv/{kind}"] = parts
    return flat


def _layer(take: Take, ours: str, parts: list[str], has_bias: bool = True) -> Flat:
    """Returns a normalisation's or a linear layer's parameters, with zeros if it has no bias."""
    weight = np.concatenate([take(f"{part}weight") for part in parts])
    if has_bias:
        bias = np.concatenate([take(f"{part}bias") for part in parts])
    else:
        bias = np.zeros(len(weight), np.float32)
    if weight.ndim == 4:  # A convolution whose stride is its size is linear in each patch's pixels.
        weight = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
    kind = "scale" if weight.ndim == 1 else "kernel"
    return {f"{ours}/{kind}": weight.T, f"{ours}/bias": bias}
