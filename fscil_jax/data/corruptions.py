"""The noise of BiAG's Figure 7. The paper gives no strengths; these scale with the image."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw


def gaussian(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Adds independent noise, with a deviation of 8% of the range."""
    return (pixels + rng.normal(0, 0.08 * 255, pixels.shape)).round().clip(0, 255).astype(np.uint8)


def snow(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Adds a white haze of 15%, and 150 parallel streaks that cover about 5% of the image."""
    canvas, slant = Image.new("L", (256, 256)), rng.uniform(-0.6, 0.6)
    draw = ImageDraw.Draw(canvas)
    for x, y, length in rng.uniform((0, 0, 6), (256, 256, 16), (150, 3)):
        draw.line((x, y, x + slant * length, y + length), fill=255, width=2)
    flakes = np.asarray(canvas.resize(pixels.shape[1::-1], Image.Resampling.BOX)) / 255
    cover = (0.15 + 0.85 * flakes)[..., None]
    return (pixels * (1 - cover) + 255 * cover).round().astype(np.uint8)


def pixelate(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Averages over blocks, leaving 40% of the pixels along each side."""
    image = Image.fromarray(pixels)
    small = image.resize([max(1, round(0.4 * n)) for n in image.size], Image.Resampling.BOX)
    return np.asarray(small.resize(image.size, Image.Resampling.NEAREST))


CORRUPTIONS: dict[str, Callable[[np.random.Generator, np.ndarray], np.ndarray]] = {
    "gaussian": gaussian,
    "snow": snow,
    "pixelate": pixelate,
}
