"""The networks, by the name in `config.encoders.<name>.network`."""

from typing import Any, NamedTuple

from fscil_jax.models import layouts
from fscil_jax.models.preprocessing import CLIP_MEAN, CLIP_STD, HALVES, Preprocessing
from fscil_jax.models.resnet import ResNet
from fscil_jax.models.resnet12 import ResNet12
from fscil_jax.models.small import FineNet, SmallNet
from fscil_jax.models.vit import ViT


class Published(NamedTuple):
    """Where a network's pretrained weights are on the Hugging Face Hub."""

    repository: str
    revision: str
    layout: layouts.Layout  # What the file calls its tensors.
    file: str = "model.safetensors"


class Network(NamedTuple):
    """A Linen module, and the input that it was made for.

    The module has an `arithmetic` field and a `layers` property of widths by name, "last" among
    them. It maps normalised images and `train` to those layers' features.
    """

    module: Any
    preprocessing: Preprocessing
    published: Published | None = None


_WIDTHS, _WIDE = (64, 128, 256, 512), (256, 512, 1024, 2048)
_SMALL, _LARGE = Preprocessing(32, 32), Preprocessing(224, 256)
_DINOV2 = Preprocessing(224, 256, resample="bicubic", fit="crop_down")
_VIT = Preprocessing(224, 224, HALVES, HALVES, fit="stretch")
_CLIP = Preprocessing(224, 224, CLIP_MEAN, CLIP_STD, "bicubic")
_SIGLIP = Preprocessing(224, 224, HALVES, HALVES, "bicubic", "stretch")

NETWORKS: dict[str, Network] = {
    "resnet12": Network(ResNet12((64, 160, 320, 640)), Preprocessing(84, 92)),
    "resnet18": Network(ResNet(_WIDTHS), _SMALL),
    "resnet18_224": Network(ResNet(_WIDTHS, large_images=True), _LARGE),
    "resnet20": Network(ResNet((16, 32, 64), blocks=(3, 3, 3)), _SMALL),
    "resnet50": Network(
        ResNet(_WIDE, blocks=(3, 4, 6, 3), large_images=True, bottleneck=True), _LARGE
    ),
    "resnet101": Network(
        ResNet(_WIDE, blocks=(3, 4, 23, 3), large_images=True, bottleneck=True), _LARGE
    ),
    "small": Network(SmallNet((64, 128, 256, 768)), _SMALL),
    "small_64": Network(SmallNet((32, 64, 128, 256, 768)), Preprocessing(64, 64)),
    "tiny": Network(SmallNet((32, 64, 128)), _SMALL),
    "wide": Network(SmallNet((128, 320, 512, 1024)), _SMALL),
    "fine": Network(FineNet((128, 256, 512, 1024)), _SMALL),
    "resnet18_imagenet": Network(
        ResNet(_WIDTHS, large_images=True),
        _LARGE,
        Published(
            "timm/resnet18.tv_in1k", "bbd144b3e5565108aad885f145491d11bc6ce807", layouts.TIMM_RESNET
        ),
    ),
    "dinov2_small": Network(
        ViT(384, patch=14, epsilon=1e-6),
        _DINOV2,
        Published(
            "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", layouts.DINOV2
        ),
    ),
    "dinov2_base": Network(
        ViT(768, patch=14, epsilon=1e-6),
        _DINOV2,
        Published(
            "facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415", layouts.DINOV2
        ),
    ),
    "vit_b16": Network(
        ViT(768, patch=16, epsilon=1e-12),
        _VIT,
        Published(
            "google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3", layouts.VIT
        ),
    ),
    "vit_b16_in21k": Network(
        ViT(768, patch=16, epsilon=1e-12),
        _VIT,
        Published(
            "google/vit-base-patch16-224-in21k",
            "b4569560a39a0f1af58e3ddaf17facf20ab919b0",
            layouts.VIT,
        ),
    ),
    "clip_b16": Network(
        ViT(768, patch=16, epsilon=1e-5, activation="quick_gelu", first_norm=True, projection=512),
        _CLIP,
        Published(
            "timm/vit_base_patch16_clip_224.openai",
            "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
            layouts.OPEN_CLIP,
            "open_clip_model.safetensors",
        ),
    ),
    "siglip_b16": Network(
        ViT(
            768,
            patch=16,
            epsilon=1e-6,
            activation="gelu_tanh",
            class_token=False,
            pooling="attention",
        ),
        _SIGLIP,
        Published(
            "google/siglip-base-patch16-224",
            "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
            layouts.SIGLIP,
        ),
    ),
}
