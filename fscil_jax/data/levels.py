"""Pixel values on any scale, as 8-bit levels. Most files and arrays do not say what white is."""

import numpy as np

from fscil_jax.errors import UserError, require

_WHITES = (255, 1023, 4095, 16383, 65535)  # Of 8, 10, 12, 14 and 16 bits.
_OVERSHOOT = 0.4  # A cubic resize or a sharpening passes black and white by less than this share,
_MEAN_OVERSHOOT = 0.02  # and by less than this on average over the image.


def eight_bits(pixels: np.ndarray, white: int | None = None) -> np.ndarray:
    """Returns the values scaled to 0 to 255. Without `white`, the values decide it."""
    if pixels.dtype == np.uint8:
        return pixels
    require(pixels.dtype.kind in "buif", f"its values must be numbers, not {pixels.dtype}")
    require(np.isfinite(pixels).all(), "its values must be finite")
    scale = 255 / (white or _white(pixels))
    return np.rint(pixels.astype(np.float32) * scale).clip(0, 255).astype(np.uint8)


def _white(pixels: np.ndarray) -> int:
    """Returns the lowest usual white that suits the values."""
    low, high = float(pixels.min()), float(pixels.max())
    is_unsigned = pixels.dtype.kind == "u"

    def suits(white: int) -> bool:
        if low >= 0 and high <= white:
            return True
        if is_unsigned or low < -_OVERSHOOT * white or high > (1 + _OVERSHOOT) * white:
            return False
        values = pixels.astype(np.float32)
        return bool(np.abs(values - values.clip(0, white)).mean() < _MEAN_OVERSHOOT * white)

    if pixels.dtype.kind in "fb" and suits(1):
        return 1
    # Small fractions outside 0 to 1 are normalised pixels, and not a nearly black picture.
    if pixels.dtype.kind != "f" or high >= 16 or (low >= 0 and not (pixels % 1).any()):
        if low >= 0 and 255 < high <= 65535 and not all((pixels % n).any() for n in (256, 257)):
            return 65535  # 8 bits that were widened to 16, however dark the picture is.
        for white in _WHITES if low >= 0 else (255,):
            if suits(white):
                return white
    raise UserError(
        f"its values go from {low:.3g} to {high:.3g}, and not from 0 to 1, 255 or at most 65535: "
        "pass pixels that are not normalised"
    )
