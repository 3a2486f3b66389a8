"""What an array holds: one image, several, or feature vectors. An ambiguous array is an error."""

from typing import NamedTuple

import numpy as np

from fscil_jax.errors import UserError, require

_CHANNELS = (1, 3, 4)
_LEAST_SIDE = 8  # A 2-D array with a shorter side is never taken for a picture.


class Takes(NamedTuple):
    """What a model can read."""

    images: bool = True
    width: int | None = None  # Of its feature vectors. A new model takes any.
    vectors: bool = True  # False when a network was named, which only images need.


def split(array: np.ndarray, takes: Takes, is_in_list: bool) -> list[np.ndarray]:
    """Returns vectors as 1-D arrays, and images as [height, width] or [height, width, channels]."""
    shape = list(array.shape)
    require(
        1 <= array.ndim <= 4 and array.dtype.kind in "buif",
        f"an array of shape {shape} and type {array.dtype} holds neither images nor vectors",
    )
    if array.ndim == 1:
        return [array]
    if array.ndim == 2:
        return [array] if _is_grey_image(array, takes, is_in_list) else list(array)
    if array.ndim == 4:
        is_channels_first = shape[1] in _CHANNELS and shape[3] not in _CHANNELS
        return list(np.moveaxis(array, 1, -1) if is_channels_first else array)
    if shape[2] in _CHANNELS:
        return [array]
    require(
        shape[0] not in (3, 4),
        f"an array of shape {shape} is ambiguous: for one channels-first image pass array[None], "
        f"and for {shape[0]} greyscale images pass array[..., None]",
    )
    return list(array)


def _is_grey_image(array: np.ndarray, takes: Takes, is_in_list: bool) -> bool:
    """Returns false for a matrix of feature vectors."""
    if not takes.images or not array.size:
        return False
    has_size = min(array.shape) >= _LEAST_SIDE
    is_smooth = has_size and _is_smooth(array)
    is_too_wide_or_narrow = takes.width not in (None, array.shape[1])
    # With no model to give a width, a list of 2-D arrays is more likely to be of images.
    hints_at_images = takes.width is None and has_size and (is_in_list or not takes.vectors)
    if array.dtype.kind != "f":
        if is_smooth or hints_at_images or (has_size and is_too_wide_or_narrow):
            return True
    elif is_too_wide_or_narrow:
        if is_smooth:
            return True
    elif not (is_smooth or (hints_at_images and array.min() >= 0)):
        return False
    width = f" of {takes.width} values" if takes.width else ""
    raise UserError(
        f"a {array.dtype} array of shape {list(array.shape)} is ambiguous: for a greyscale image "
        f"pass array[..., None], and for feature vectors{width} pass list(array)"
    )


def _is_smooth(array: np.ndarray) -> bool:
    """Returns whether neighbours are alike along both axes, as pixels are and features are not."""
    values = array.astype(np.float32)

    def change(axis: int, distance: int) -> float:
        return float(np.abs(values - np.roll(values, distance, axis)).mean())

    if not np.isfinite(values).all():
        return False
    changes = [(change(axis, 1), change(axis, array.shape[axis] // 2)) for axis in (0, 1)]
    return any(far for _, far in changes) and all(near <= 0.7 * far for near, far in changes)
