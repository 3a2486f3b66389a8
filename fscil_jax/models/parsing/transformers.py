"""The `config.json` of transformers. It may leave out any entry that has its default value."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fscil_jax.models import layouts
from fscil_jax.models.parsing.entries import Entries
from fscil_jax.models.resnet import ResNet
from fscil_jax.models.vit import ViT

Parsed = tuple[Any, layouts.Layout]

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
}


def parse(config: Entries) -> Parsed:
    """Returns the module and its tensors' names."""
    # With `auto_map`, the repository's own code stands in for the library's.
    config.require_usual(auto_map=None, quantization_config=None, num_channels=3)
    return MODEL_TYPES[config.values["model_type"]].parse(config)


def _resnet(config: Entries) -> Parsed:
    config.require_usual(
        hidden_act="relu", downsample_in_first_stage=False, downsample_in_bottleneck=False
    )
    config = config.over(
        embedding_size=64,
        hidden_sizes=(256, 512, 1024, 2048),
        depths=(3, 4, 6, 3),
        layer_type="bottleneck",
    )
    widths, blocks = config.integers("hidden_sizes"), config.integers("depths")
    config.check("depths", len(blocks) == len(widths), "one for each of hidden_sizes")
    module = ResNet(
        widths,
        blocks=blocks,
        large_images=True,
        bottleneck=config.choice("layer_type", ("basic", "bottleneck")) == "bottleneck",
        stem_width=config.integer("embedding_size"),
    )
    return module, layouts.RESNET


def _transformer(config: Entries, **fields: Any) -> ViT:
    """Returns a ViT from the entries that all of the library's have, and from `fields`."""
    config.require_usual(num_channels=3)
    config = config.over(
        hidden_size=768,
        num_hidden_layers=12,
        num_attention_heads=12,
        intermediate_size=3072,
        hidden_act="gelu",
        layer_norm_eps=1e-6,
        patch_size=16,
    )
    width, heads = config.integer("hidden_size"), config.integer("num_attention_heads")
    config.check("num_attention_heads", width % heads == 0, "a divisor of the width")
    return ViT(
        width,
        config.side("patch_size"),
        config.number("layer_norm_eps"),
        depth=config.integer("num_hidden_layers"),
        heads=heads,
        mlp_width=config.integer("intermediate_size"),
        activation=_ACTIVATIONS[config.choice("hidden_act", _ACTIVATIONS)],
        **fields,
    )


def _vit(config: Entries) -> Parsed:
    config = config.over(layer_norm_eps=1e-12, qkv_bias=True)
    return _transformer(config), layouts.VIT._replace(qkv_bias=config.flag("qkv_bias"))


def _dinov2(config: Entries) -> Parsed:
    config.require_usual(use_swiglu_ffn=False)
    config = config.over(patch_size=14, mlp_ratio=4, qkv_bias=True)
    module = _transformer(config)
    module = module.clone(mlp_width=int(module.width * config.number("mlp_ratio")))
    return module, layouts.DINOV2._replace(qkv_bias=config.flag("qkv_bias"))


def _dinov2_with_registers(config: Entries) -> Parsed:
    config = config.over(patch_size=16, num_register_tokens=4)
    module, layout = _dinov2(config)
    assert isinstance(layout, layouts.ViTLayout)
    registers = config.integer("num_register_tokens")
    return module.clone(registers=registers), layout._replace(antialias=True)


def _clip(config: Entries) -> Parsed:
    # Where an early file has both, the library reads the first.
    key = "vision_config_dict" if config.values.get("vision_config_dict") else "vision_config"
    return _clip_tower(config.section(key), _projection(config))


def _clip_vision_model(config: Entries) -> Parsed:
    is_projected = config.values.get("architectures") == ["CLIPVisionModelWithProjection"]
    return _clip_tower(config, _projection(config) if is_projected else 0)


def _projection(config: Entries) -> int:
    return config.over(projection_dim=512).integer("projection_dim")


def _clip_tower(config: Entries, projection: int) -> Parsed:
    config = config.over(patch_size=32, hidden_act="quick_gelu", layer_norm_eps=1e-5)
    return _transformer(config, first_norm=True, projection=projection), layouts.CLIP


def _siglip(config: Entries) -> Parsed:
    return _siglip_vision_model(config.section("vision_config"))


def _siglip_vision_model(config: Entries) -> Parsed:
    config.require_usual(vision_use_head=True)
    config = config.over(hidden_act="gelu_pytorch_tanh")
    return _transformer(config, class_token=False, pooling="attention"), layouts.SIGLIP


class ModelType(NamedTuple):
    """How to read one `model_type`."""

    parse: Callable[[Entries], Parsed]
    processor: str  # The kind of image processor, where its file names none.


MODEL_TYPES = {
    "resnet": ModelType(_resnet, "ConvNext"),
    "vit": ModelType(_vit, "ViT"),
    "dinov2": ModelType(_dinov2, "Bit"),
    "dinov2_with_registers": ModelType(_dinov2_with_registers, "Bit"),
    "clip": ModelType(_clip, "CLIP"),
    "clip_vision_model": ModelType(_clip_vision_model, "CLIP"),
    "siglip": ModelType(_siglip, "Siglip"),
    "siglip_vision_model": ModelType(_siglip_vision_model, "Siglip"),
}
