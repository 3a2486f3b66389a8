"""What each PyTorch library calls a network's tensors. `importing` reads these tables."""

from collections.abc import Mapping
from typing import NamedTuple


class ResNetLayout(NamedTuple):
    """Each layer is a convolution's name and a normalisation's."""

    stem: tuple[str, str]
    block: str  # With the `stage` and the block's `number` in it.
    layer: tuple[str, str]  # With the layer's `number` in the block.
    shortcut: tuple[str, str]
    first: int  # Whether stages and layers count from 0 or from 1.


class ViTLayout(NamedTuple):
    """Several names for one layer are joined along its outputs, such as query, key and value.

    A layer's name lacks "weight" and "bias", and one that the network does not have is not read.
    """

    layers: Mapping[str, str]
    block: str  # With the block's `number` in it.
    block_layers: Mapping[str, str | tuple[str, ...]]
    scales: tuple[str, ...] = ()  # LayerScale's two factors in each block, if it has them.
    qkv_bias: bool = True
    patch_bias: bool = True
    # How many rows of the positions come before the patches': the class token's, then registers'.
    leading_positions: int = 1
    antialias: bool = False  # In resampling the positions for another size of input.


Layout = ResNetLayout | ViTLayout

# A model with a classifier or a text encoder puts one of these before the network's names.
PREFIX = r"^(vit|dinov2|dinov2_with_registers|resnet|vision_model)\."
# Classifiers, pretraining aids and text encoders.
UNUSED = (
    r"(fc|classifier|pooler|transformer|ln_final|token_embedding|text_model)\..*"
    r"|head\.(weight|bias)|.*num_batches_tracked|embeddings\.(mask_token|position_ids)"
    r"|logit_(scale|bias)|positional_embedding|text_projection(\.weight)?"
)

TIMM_RESNET = ResNetLayout(
    stem=("conv1", "bn1"),
    block="layer{stage}.{number}.",
    layer=("conv{number}", "bn{number}"),
    shortcut=("downsample.0", "downsample.1"),
    first=1,
)
RESNET = ResNetLayout(
    stem=("embedder.embedder.convolution", "embedder.embedder.normalization"),
    block="encoder.stages.{stage}.layers.{number}.",
    layer=("layer.{number}.convolution", "layer.{number}.normalization"),
    shortcut=("shortcut.convolution", "shortcut.normalization"),
    first=0,
)

TIMM_VIT = ViTLayout(
    layers={
        "patches": "patch_embed.proj.",
        "token": "cls_token",
        "registers": "reg_token",
        "positions": "pos_embed",
        "first_norm": "norm_pre.",
        "norm": "norm.",
        "pooling/probe": "attn_pool.latent",
        "pooling/query": "attn_pool.q.",
        "pooling/kv": "attn_pool.kv.",
        "pooling/mix": "attn_pool.proj.",
        "pooling/mlp_norm": "attn_pool.norm.",
        "pooling/widen": "attn_pool.mlp.fc1.",
        "pooling/narrow": "attn_pool.mlp.fc2.",
    },
    block="blocks.{number}.",
    block_layers={
        "attention_norm": "norm1.",
        "qkv": "attn.qkv.",
        "mix": "attn.proj.",
        "mlp_norm": "norm2.",
        "widen": "mlp.fc1.",
        "narrow": "mlp.fc2.",
    },
    antialias=True,
)
TIMM_SCALES = ("ls1.gamma", "ls2.gamma")

VIT = ViTLayout(
    layers={
        "patches": "embeddings.patch_embeddings.projection.",
        "token": "embeddings.cls_token",
        "registers": "embeddings.register_tokens",
        "positions": "embeddings.position_embeddings",
        "norm": "layernorm.",
    },
    block="encoder.layer.{number}.",
    block_layers={
        "attention_norm": "layernorm_before.",
        "qkv": tuple(f"attention.attention.{part}." for part in ("query", "key", "value")),
        "mix": "attention.output.dense.",
        "mlp_norm": "layernorm_after.",
        "widen": "intermediate.dense.",
        "narrow": "output.dense.",
    },
)
DINOV2 = VIT._replace(
    block_layers={
        **VIT.block_layers,
        "attention_norm": "norm1.",
        "mlp_norm": "norm2.",
        "widen": "mlp.fc1.",
        "narrow": "mlp.fc2.",
    },
    scales=("layer_scale1.lambda1", "layer_scale2.lambda1"),
)
CLIP = ViTLayout(
    layers={
        "patches": "embeddings.patch_embedding.",
        "token": "embeddings.class_embedding",
        "positions": "embeddings.position_embedding.weight",
        "first_norm": "pre_layrnorm.",  # So transformers spells it.
        "norm": "post_layernorm.",
        "out": "visual_projection.weight",
    },
    block="encoder.layers.{number}.",
    block_layers={
        "attention_norm": "layer_norm1.",
        "qkv": tuple(f"self_attn.{part}_proj." for part in "qkv"),
        "mix": "self_attn.out_proj.",
        "mlp_norm": "layer_norm2.",
        "widen": "mlp.fc1.",
        "narrow": "mlp.fc2.",
    },
    patch_bias=False,
)
SIGLIP = CLIP._replace(
    layers={
        **CLIP.layers,
        "pooling/probe": "head.probe",
        "pooling/qkv": "head.attention.in_proj_",
        "pooling/mix": "head.attention.out_proj.",
        "pooling/mlp_norm": "head.layernorm.",
        "pooling/widen": "head.mlp.fc1.",
        "pooling/narrow": "head.mlp.fc2.",
    },
    patch_bias=True,
    leading_positions=0,
)
OPEN_CLIP = ViTLayout(
    layers={
        "patches": "visual.conv1.",
        "token": "visual.class_embedding",
        "positions": "visual.positional_embedding",
        "first_norm": "visual.ln_pre.",
        "norm": "visual.ln_post.",
        "out": "visual.proj",
    },
    block="visual.transformer.resblocks.{number}.",
    block_layers={
        "attention_norm": "ln_1.",
        "qkv": "attn.in_proj_",
        "mix": "attn.out_proj.",
        "mlp_norm": "ln_2.",
        "widen": "mlp.c_fc.",
        "narrow": "mlp.c_proj.",
    },
    patch_bias=False,
)
