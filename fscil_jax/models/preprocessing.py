"""How an image of any size becomes an encoder's input."""

import dataclasses

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
HALVES = (0.5, 0.5, 0.5)  # As both mean and deviation, they take pixels to between -1 and 1.


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Resize the short side to `resize`, crop the centre to `size`, normalise each channel."""

    size: int
    resize: int
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    resample: str = "bilinear"  # Or "bicubic".
    # "crop" halves an odd margin as torchvision does, to the nearest even offset, and "crop_down"
    # as Hugging Face's processors do. "stretch" resizes both sides to `resize`.
    fit: str = "crop"
    # Pixels are taken as they are stored, and not converted from their colour profile to sRGB.
    ignore_profiles: bool = False

    @property
    def of_pixels(self) -> "Preprocessing":
        """The same without its normalisation, which happens inside the encoder."""
        return dataclasses.replace(self, mean=(), std=())
