"""From any mode and colour profile to opaque sRGB."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms


def to_rgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Returns the image as sRGB, on white where it is transparent."""
    if image.has_transparency_data and image.mode != "RGBA":
        image = image.convert("RGBA")
    alpha = image.getchannel("A") if image.mode == "RGBA" else None
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode == "CMYK")):
        image = transform.apply(image.convert(transform.input_mode))
    if alpha is None:
        return image if image.mode == "RGB" else image.convert("RGB")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=alpha)
    return white


@functools.lru_cache(maxsize=16)
def _transform(profile: bytes, is_cmyk: bool) -> ImageCms.ImageCmsTransform | None:
    """Returns None for a profile that is damaged, does not suit the pixels or changes nothing."""
    mode = {b"GRAY": "L", b"CMYK": "CMYK"}.get(profile[16:20], "RGB")
    if (mode == "CMYK") != is_cmyk:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    # Cameras embed sRGB itself in many spellings, which differ by rounding.
    grid = np.mgrid[:256:51, :256:51, :256:51].reshape(3, 1, -1).T.astype(np.uint8)
    probe = Image.fromarray(grid).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).mean() > 0.5 else None
