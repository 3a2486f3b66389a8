"""Pictures as the models of format 1 read them.

Those models misread some PNGs, TIFFs and arrays, and learned and hashed what they saw. Only the
same reading tells that such a picture is one of their own.
"""

import contextlib
import io
import math
import pathlib

import numpy as np
from PIL import Image, ImageOps

from fscil_jax.data import colours, decoding
from fscil_jax.data.pictures import Picture

_FORMATS = ("PNG", "TIFF", "PPM", "JPEG2000")


def decode(picture: Picture) -> Image.Image | None:
    """Returns that reading, or None where there was none or it cannot differ from today's."""
    with contextlib.suppress(Exception):  # What could not be read was not learned.
        if isinstance(picture, np.ndarray):
            pixels = _eight_bits(picture[..., 0] if picture.shape[2:] == (1,) else picture)
            return None if picture.dtype == np.uint8 else _rgb(Image.fromarray(pixels))
        if isinstance(picture, Image.Image):
            return _rgb(ImageOps.exif_transpose(picture)) if picture.mode[0] in "IF" else None
        source = io.BytesIO(picture) if isinstance(picture, bytes) else picture
        with source if isinstance(source, io.BytesIO) else pathlib.Path(source).open("rb") as file:
            if math.prod(decoding.open_header(file, _FORMATS).size) > decoding.HUGE:
                return None
            with Image.open(source, formats=_FORMATS) as image:  # Given a path, it maps some files.
                return _rgb(ImageOps.exif_transpose(image))
    return None


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    return colours.to_rgb(image, profile=None)


def _eight_bits(pixels: np.ndarray) -> np.ndarray:
    whites = [1, 255, 65535] if pixels.dtype.kind in "fb" else [255, 65535]
    whites = [65535] if pixels.dtype.kind == "u" and pixels.itemsize == 2 else whites
    white = next(value for value in whites if pixels.max() <= value)
    return np.rint(pixels * (255 / white)).astype(np.uint8)
