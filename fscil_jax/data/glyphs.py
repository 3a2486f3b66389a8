"""A data set that needs no download: 100 characters, drawn in Matplotlib's fonts and distorted."""

import pathlib

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fscil_jax.data.dataset import Dataset
from fscil_jax.models.preprocessing import Preprocessing

# Every font below has all of these, and no two are the same shape.
CHARACTERS = (
    "ABCDEFGHJKLMNPQRSTUVWXYZabdefghikmnqrty23456789"
    "ΓΔΘΛΞΠΣΦΨΩαβγδζηλμξπστφψωБДЖИЦЧШЪЭЮЯ#$%&?@£¥§¶ßæÞð±÷¿"
)
FONTS = (
    *(f"DejaVuSans{mono}{style}" for mono in ("", "Mono") for style in ("", "-Bold", "-Oblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
)
TRAINING, TEST = 120, 30  # Images per class.
SIZE = 24
_CANVAS = 40


def load(data_dir: pathlib.Path) -> Dataset:
    """Returns the same images on every call, and reads nothing from `data_dir`."""
    import matplotlib  # Only this data set needs it, and it is slow to import.

    folder = pathlib.Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    fonts = [ImageFont.truetype(folder / f"{name}.ttf", 26) for name in FONTS]
    rng = np.random.default_rng(0)
    masks = []
    for character in CHARACTERS:
        clean = [_render(character, font) for font in fonts]
        masks += [_distort(rng, clean[i]) for i in rng.integers(len(fonts), size=TRAINING + TEST)]
    return Dataset(
        images=_colour(rng, np.stack(masks)),
        labels=np.arange(len(CHARACTERS), dtype=np.int32).repeat(TRAINING + TEST),
        is_test=np.tile(np.arange(TRAINING + TEST) >= TRAINING, len(CHARACTERS)),
        names=tuple(CHARACTERS),
        preprocessing=Preprocessing(SIZE, SIZE, (0.4, 0.4, 0.4), (0.25, 0.25, 0.25)),
    )


def _render(character: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    image = Image.new("L", (_CANVAS, _CANVAS))
    ImageDraw.Draw(image).text((_CANVAS / 2, _CANVAS / 2), character, 255, font, anchor="mm")
    return image


def _distort(rng: np.random.Generator, image: Image.Image) -> np.ndarray:
    """Returns the glyph turned, sheared, stretched and moved."""
    angle = rng.uniform(-0.35, 0.35)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = turn @ (np.diag(rng.uniform(1.05, 1.5, 2)) + rng.uniform(-0.1, 0.1, (2, 2)))
    shift = _CANVAS / 2 + rng.uniform(-2.5, 2.5, 2) - matrix @ np.full(2, SIZE / 2)
    affine = np.column_stack([matrix, shift]).ravel().tolist()
    method, resample = Image.Transform.AFFINE, Image.Resampling.BILINEAR
    return np.asarray(image.transform((SIZE, SIZE), method, affine, resample))


def _colour(rng: np.random.Generator, masks: np.ndarray) -> np.ndarray:
    """Returns each glyph in a light colour on a dark one, under noise."""
    ink, paper = (rng.uniform(*span, (len(masks), 1, 1, 3)) for span in ((140, 255), (0, 115)))
    images = (ink - paper).astype(np.float32) / 255 * masks[..., None] + paper.astype(np.float32)
    images += 20 * rng.standard_normal(images.shape, np.float32)
    return images.clip(0, 255).astype(np.uint8)
