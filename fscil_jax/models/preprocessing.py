"""How an image of any size becomes an encoder's input."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Resize the short side to `resize`, crop the centre to `size`, normalise each channel."""

    size: int
    resize: int
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # ImageNet's.
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    resample: str = "bilinear"  # Or "bicubic".
    # "crop" halves an odd margin as torchvision does, to the nearest even offset, and "crop_down"
    # as Hugging Face's processors do. "stretch" resizes both sides to `resize`.
    fit: str = "crop"
    # Pixels are taken as they are stored, and not converted from their colour profile to sRGB.
    ignore_profiles: bool = False
