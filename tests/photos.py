"""Small folders of pictures, in which each class has a colour."""

import io

import numpy as np
from PIL import Image

COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 200, 60),
    "blue": (40, 60, 220),
    "yellow": (230, 220, 50),
    "grey": (128, 128, 128),
}


def picture(colour, seed, size=(48, 40)):
    """Returns a smooth picture that no turn or mirror leaves unchanged."""
    noise = np.random.default_rng((seed, *colour)).normal(0, 25, (4, 4, 3))
    small = Image.fromarray((colour + noise).clip(0, 255).astype(np.uint8))
    return small.resize(size, Image.Resampling.BICUBIC)


def pictures(name, seeds):
    return [picture(COLOURS[name], seed) for seed in seeds]


def write(folder, names, seeds=range(3)):
    for name in names:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for seed, image in zip(seeds, pictures(name, seeds), strict=True):
            image.save(folder / name / f"{seed}.png")
    return folder


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()
