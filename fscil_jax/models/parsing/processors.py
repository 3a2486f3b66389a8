"""The image processors of transformers, as `preprocessor_config.json` describes them."""

import math
import re
from typing import Any

from fscil_jax.errors import require
from fscil_jax.models.parsing.entries import Entries
from fscil_jax.models.preprocessing import CLIP_MEAN, CLIP_STD, HALVES, Preprocessing

_FILTERS = {2: "bilinear", 3: "bicubic"}  # By Pillow's numbers.
_USUAL: dict[str, Any] = {
    "size": {"height": 224, "width": 224},
    "resample": 3,
    "do_center_crop": False,
    "do_normalize": True,
    "image_mean": HALVES,
    "image_std": HALVES,
    "rescale_factor": 1 / 255,
}
_CROPPING = _USUAL | {
    "size": 224,
    "do_center_crop": True,
    "crop_size": 224,
    "image_mean": CLIP_MEAN,
    "image_std": CLIP_STD,
}
_DEFAULTS = {
    "ViT": _USUAL | {"resample": 2},
    "Siglip": _USUAL,
    "Bit": _CROPPING,
    "CLIP": _CROPPING,
    "ConvNext": _USUAL | {"size": 384, "crop_pct": 0.875},
}
_WHOLE_FROM = (
    384  # From this size up, ConvNext's processor stretches the picture and crops nothing.
)


def parse(processor: Entries, usual_kind: str) -> Preprocessing:
    """Returns what the processor does to a picture."""
    values = {key: value for key, value in processor.values.items() if value is not None}
    named = values.get("image_processor_type") or values.get("feature_extractor_type")
    kind = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(named or usual_kind))
    require(
        kind in _DEFAULTS,
        f"its image processor is {named}, and only those of {', '.join(_DEFAULTS)} are supported",
    )
    processor = Entries(values).over(**_DEFAULTS[kind])
    processor.require_usual(do_resize=True, do_rescale=True, do_pad=False)
    is_to_one = math.isclose(processor.number("rescale_factor"), 1 / 255, rel_tol=1e-6)
    processor.check("rescale_factor", is_to_one, "1/255")
    size, resize, fit = _geometry(processor, kind)
    is_normalised = processor.flag("do_normalize")
    return Preprocessing(
        size,
        resize,
        processor.channels("image_mean") if is_normalised else (0.0, 0.0, 0.0),
        processor.channels("image_std", above=0) if is_normalised else (1.0, 1.0, 1.0),
        _FILTERS[processor.choice("resample", _FILTERS)],
        fit,
    )


def _geometry(processor: Entries, kind: str) -> tuple[int, int, str]:
    """Returns `Preprocessing`'s size, resize and fit."""
    given, is_cropped = processor.values["size"], processor.flag("do_center_crop")
    keys = {key for key, value in given.items() if value} if isinstance(given, dict) else set()
    if keys == {"shortest_edge"}:
        resize, keeps_shape = processor.section("size").integer("shortest_edge"), True
    else:
        is_square = processor.over(default_to_square=kind == "ViT").flag("default_to_square")
        resize, keeps_shape = processor.side("size"), type(given) is int and not is_square
    if kind == "ConvNext":
        processor.require_usual(do_center_crop=False)
        processor.check("size", keeps_shape, "a shortest_edge")
        if resize >= _WHOLE_FROM:
            return resize, resize, "stretch"
        return resize, int(resize / processor.number("crop_pct", high=1)), "crop_down"
    size = processor.side("crop_size") if is_cropped else resize
    processor.check("crop_size", size <= resize, "a crop inside the resized picture")
    if keeps_shape:
        processor.check("do_center_crop", is_cropped, "a square input")
        return size, resize, "crop_down"
    processor.check("crop_size", (resize - size) % 2 == 0, "a crop with equal margins")
    return size, resize, "stretch"
