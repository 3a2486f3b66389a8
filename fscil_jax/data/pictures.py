"""One picture: from a file as people save it to upright RGB, then to an encoder's input."""

import hashlib
import io
import os

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from fscil_jax.errors import UserError, require
from fscil_jax.models.preprocessing import Preprocessing

Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
MOST_PIXELS = 300_000_000  # Phone cameras reach 200 million.
_LARGE = 1024  # A JPEG whose short side has this many pixels is decoded at a reduced size.
_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")

pillow_heif.register_heif_opener()
# Pillow refuses twice its limit, and warns between the two.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)


def decode(picture: Picture, least: int = 256) -> Image.Image:
    """Returns upright 8-bit RGB. A large JPEG shrinks, but its sides keep `least` pixels."""
    try:
        if isinstance(picture, np.ndarray):
            return _from_array(picture)
        if isinstance(picture, Image.Image):
            return _rgb(ImageOps.exif_transpose(picture))
        source = io.BytesIO(picture) if isinstance(picture, bytes) else picture
        with Image.open(source, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            if min(image.size) >= _LARGE:
                image.draft(None, (max(least, 256),) * 2)
            return _rgb(ImageOps.exif_transpose(image))
    except IsADirectoryError as error:
        raise UserError("it is a folder with no images") from error
    except Image.UnidentifiedImageError as error:
        raise UserError("it is empty, damaged or not an image") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UserError(f"it has over {MOST_PIXELS // 10**6} million pixels") from error
    except UserError:
        raise
    except Exception as error:  # Decoders meet damage with many types of error.
        raise UserError(getattr(error, "strerror", None) or f"it is damaged: {error}") from error


def opens(picture: Picture) -> bool:
    """Returns false for a file without an image's header. It decodes nothing."""
    try:
        if isinstance(picture, str):
            Image.open(picture, formats=_FORMATS).close()
    except Exception:  # `decode` says why.
        return False
    return True


def digest(image: Image.Image | np.ndarray) -> bytes:
    """Returns 8 bytes from the pixels, which a file's name, format and metadata do not change."""
    return hashlib.sha256(image.tobytes()).digest()[:8]


def prepare(image: Image.Image, preprocessing: Preprocessing, side: int) -> np.ndarray:
    """Returns the central `side` x `side` pixels of the resized image."""
    resize = preprocessing.resize
    shape = resize, resize
    if preprocessing.fit != "stretch":
        if max(image.size) > 16 * min(image.size):  # Do not enlarge what the crop drops.
            most = 16 * min(image.size)
            image = _centre(image, min(image.width, most), min(image.height, most), "crop")
        shape = resize * image.width // min(image.size), resize * image.height // min(image.size)
    image = image.resize(shape, Image.Resampling[preprocessing.resample.upper()])
    return np.asarray(_centre(image, side, side, preprocessing.fit))


def _centre(image: Image.Image, width: int, height: int, fit: str) -> Image.Image:
    whole = int if fit == "crop_down" else round
    left, top = whole((image.width - width) / 2), whole((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


def _from_array(pixels: np.ndarray) -> Image.Image:
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    require(
        pixels.size and pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,), (4,)),
        f"an image has shape [height, width] or [height, width, 3 or 4], not {list(pixels.shape)}",
    )
    return _rgb(Image.fromarray(_eight_bits(pixels)))


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # Pillow would clip these, not scale them.
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Takes white to be the first of 1 (for fractions), 255 and 65535 that no value exceeds."""
    if pixels.dtype == np.uint8:
        return pixels
    whites = [1, 255, 65535] if pixels.dtype.kind in "fb" else [255, 65535]
    whites = [65535] if pixels.dtype.kind == "u" and pixels.itemsize == 2 else whites
    require(
        pixels.min() >= 0 and pixels.max() <= 65535,
        "its values must be from 0 to 1, 255 or 65535: pass pixels that are not normalised",
    )
    white = next(value for value in whites if pixels.max() <= value)
    return np.rint(pixels * (255 / white)).astype(np.uint8)
