"""timm's `config.json`: an architecture's name, `model_args` that change it, and preprocessing."""

import math
import re
from typing import Any

from fscil_jax.errors import require
from fscil_jax.models import layouts
from fscil_jax.models.parsing.entries import Entries
from fscil_jax.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from fscil_jax.models.resnet import ResNet
from fscil_jax.models.vit import GATES, ViT

# By the number in the name: the kind of block, and how many each stage has.
_RESNETS = {
    "18": ("BasicBlock", (2, 2, 2, 2)),
    "26": ("Bottleneck", (2, 2, 2, 2)),
    "34": ("BasicBlock", (3, 4, 6, 3)),
    "50": ("Bottleneck", (3, 4, 6, 3)),
    "101": ("Bottleneck", (3, 4, 23, 3)),
    "152": ("Bottleneck", (3, 8, 36, 3)),
    "200": ("Bottleneck", (3, 24, 36, 3)),
}
# Width, depth, heads, and the MLP's width as a multiple of the first.
_VIT_SIZES = {
    "tiny": (192, 12, 3, 4),
    "xsmall": (256, 10, 4, 4),
    "small": (384, 12, 6, 4),
    "medium": (512, 12, 8, 4),
    "betwixt": (640, 12, 10, 4),
    "base": (768, 12, 12, 4),
    "large": (1024, 24, 16, 4),
    "so400m": (1152, 27, 16, 3.7362),
    "huge": (1280, 32, 16, 4),
    "giant": (1408, 40, 16, 48 / 11),
    "gigantic": (1664, 48, 16, 64 / 13),
}
# By the start of the name, and what stands between the patch and the input's size.
_VIT_VARIANTS: dict[str, dict[str, Any]] = {
    "vit": {},
    "deit": {},
    "deit3": {"init_values": 1e-6, "no_embed_class": True},
    "vit_clip": {"pre_norm": True, "epsilon": 1e-5},
    "vit_clip_quickgelu": {"pre_norm": True, "epsilon": 1e-5, "act_layer": "quick_gelu"},
    "vit_dinov2": {"init_values": 1e-5},
    "vit_reg4_dinov2": {"init_values": 1e-5, "reg_tokens": 4, "no_embed_class": True},
    "vit_siglip": {"class_token": False, "global_pool": "map"},
    "vit_siglip_gap": {"class_token": False, "global_pool": "avg", "fc_norm": False},
}
_WITH_SWIGLU = r"vit_giant_.*dinov2"
_WITH_TANH = r"vit_(base_patch32_siglip.*|so400m_patch16_siglip.*|large_patch16_siglip.*_512)"

# What `model_args` may change, with timm's defaults.
_RESNET_DEFAULTS = {"layers": None, "channels": (64, 128, 256, 512), "base_width": 64}
_VIT_DEFAULTS = {
    **dict.fromkeys(("img_size", "patch_size", "embed_dim", "depth", "num_heads", "mlp_ratio")),
    "act_layer": "gelu",
    "qkv_bias": True,
    "init_values": None,
    "class_token": True,
    "no_embed_class": False,
    "reg_tokens": 0,
    "pre_norm": False,
    "fc_norm": None,
    "global_pool": "token",
    "dynamic_img_size": False,
}
# What it may only repeat.
_RESNET_FIXED = {
    "in_chans": 3,
    "global_pool": "avg",
    "output_stride": 32,
    "cardinality": 1,
    "stem_type": "",
    "avg_down": False,
    "act_layer": "relu",
}
_VIT_FIXED = {"in_chans": 3, "qk_norm": False, "final_norm": True, "pos_embed": "learn"}
# What changes only the classifier, the first weights or dropout.
_HARMLESS = r"num_classes|\w*drop_(path_|block_)?rate|weight_init|fix_init|zero_init_last"


def arguments_of(architecture: Any) -> dict[str, Any]:
    """Returns the arguments that an architecture's name stands for, or none if it is unknown."""
    name = str(architecture).partition(".")[0]  # A tag for its weights may follow.
    resnet = re.fullmatch(r"resnet(\d+)|wide_resnet(50|101)_2", name)
    if resnet and (resnet[1] or resnet[2]) in _RESNETS:
        block, layers = _RESNETS[resnet[1] or resnet[2]]
        return {"block": block, "layers": layers, "base_width": 128 if resnet[2] else 64}
    vit = re.fullmatch(r"(vit|deit3?)_([a-z0-9]+)_patch(\d{1,2})(\w*?)(_\d+)?", name)
    if not vit or vit[2] not in _VIT_SIZES or re.fullmatch(_WITH_SWIGLU, name):
        return {}
    if (variant := _VIT_VARIANTS.get(vit[1] + vit[4])) is None:
        return {}
    keys = "embed_dim", "depth", "num_heads", "mlp_ratio"
    arguments = dict(zip(keys, _VIT_SIZES[vit[2]], strict=True), patch_size=int(vit[3]), **variant)
    return arguments | ({"act_layer": "gelu_tanh"} if re.fullmatch(_WITH_TANH, name) else {})


def parse(config: Entries) -> tuple[Any, layouts.Layout, Preprocessing]:
    """Returns the module, its tensors' names and its preprocessing."""
    named, given = arguments_of(config.values["architecture"]), config.section("model_args")
    is_resnet = "block" in named
    defaults: dict[str, Any] = _RESNET_DEFAULTS if is_resnet else _VIT_DEFAULTS
    fixed = _RESNET_FIXED if is_resnet else _VIT_FIXED
    for key in given.values:
        require(
            key in defaults or key in fixed or re.fullmatch(_HARMLESS, key),
            f"its model_args has {key!r}; of those that change the features, "
            f"only {', '.join(defaults)} are supported",
        )
    given.require_usual(**fixed)
    arguments = given.over(**(fixed | defaults | named))
    module, layout = _resnet(arguments) if is_resnet else _vit(arguments)
    # timm writes the pooling here too, but builds the network without reading it.
    pooling = arguments.values["global_pool"]
    require(
        config.values.get("global_pool", pooling) == pooling,
        f"its global_pool is {config.values.get('global_pool')!r}, but its architecture and "
        f"model_args give {pooling!r}; set the right one in both places",
    )
    has_size = arguments.values.get("img_size") and not arguments.flag("dynamic_img_size")
    # Early files have these entries at the top level.
    inputs = config.section("pretrained_cfg") if "pretrained_cfg" in config.values else config
    return module, layout, _preprocessing(inputs, arguments.side("img_size") if has_size else 0)


def _resnet(arguments: Entries) -> tuple[ResNet, layouts.Layout]:
    is_bottleneck = arguments.values["block"] == "Bottleneck"
    base_width = arguments.choice("base_width", (64, 128) if is_bottleneck else (64,))
    channels, blocks = arguments.integers("channels"), arguments.integers("layers")
    arguments.check("layers", len(blocks) == len(channels) == 4, "a network of four stages")
    module = ResNet(
        tuple(width * (4 if is_bottleneck else 1) for width in channels),
        blocks=blocks,
        large_images=True,
        bottleneck=is_bottleneck,
        narrowing=4 if base_width == 64 else 2,
        stem_width=64,
    )
    return module, layouts.TIMM_RESNET


def _vit(arguments: Entries) -> tuple[ViT, layouts.Layout]:
    width, has_token = arguments.integer("embed_dim"), arguments.flag("class_token")
    pool = arguments.choice("global_pool", ("token", "avg", "map") if has_token else ("avg", "map"))
    fc_norm = arguments.choice("fc_norm", (None, False) if pool == "map" else (None, False, True))
    is_norm_last = pool == "avg" if fc_norm is None else fc_norm
    mean = "norm_of_mean" if is_norm_last else "mean"
    module = ViT(
        width,
        arguments.side("patch_size"),
        arguments.values.get("epsilon", 1e-6),
        depth=arguments.integer("depth"),
        heads=arguments.integer("num_heads"),
        mlp_width=int(width * arguments.number("mlp_ratio")),
        activation=arguments.choice("act_layer", GATES),
        class_token=has_token,
        registers=arguments.integer("reg_tokens", low=0),
        first_norm=arguments.flag("pre_norm"),
        pooling={"token": "token", "map": "attention", "avg": mean}[pool],
    )
    arguments.check("num_heads", width % module.heads == 0, "a divisor of the width")
    layout = layouts.TIMM_VIT._replace(
        layers={**layouts.TIMM_VIT.layers, "norm": "fc_norm." if is_norm_last else "norm."},
        scales=layouts.TIMM_SCALES if arguments.values["init_values"] else (),
        qkv_bias=arguments.flag("qkv_bias"),
        patch_bias=not module.first_norm,
        leading_positions=0 if arguments.flag("no_embed_class") else has_token + module.registers,
    )
    return module, layout


def _preprocessing(inputs: Entries, size: int) -> Preprocessing:
    """Returns what timm's `create_transform` does at `input_size`, unless `size` is given."""
    inputs = inputs.over(
        input_size=(3, 224, 224),
        crop_pct=0.875,
        crop_mode="center",
        interpolation="bicubic",
        mean=IMAGENET_MEAN,
        std=IMAGENET_STD,
    )
    shape = inputs.integers("input_size")
    inputs.check("input_size", shape == (3, shape[-1], shape[-1]), "a square of three channels")
    size = size or shape[-1]
    return Preprocessing(
        size,
        math.floor(size / inputs.number("crop_pct", high=1)),
        inputs.channels("mean"),
        inputs.channels("std", above=0),
        inputs.choice("interpolation", ("bilinear", "bicubic")),
        "crop" if inputs.choice("crop_mode", ("center", "squash")) == "center" else "stretch",
    )
