"""ImageNet-1K, with one folder per class for both training and validation images."""

import pathlib

from fscil_jax.data import folders
from fscil_jax.data.dataset import Dataset
from fscil_jax.data.sources import folder
from fscil_jax.errors import require
from fscil_jax.models.preprocessing import Preprocessing


def load(data_dir: pathlib.Path) -> Dataset:
    """Returns the training images, and the validation images as the test set."""
    root = data_dir / "imagenet"
    require(
        (root / "train").is_dir() and (root / "val").is_dir(),
        f"ImageNet is not downloaded for you, because of its terms; put train/<class>/ and "
        f"val/<class>/ in {root}",
    )
    dataset = folder.from_classes(*(folders.classes_in(root / part) for part in ("train", "val")))
    return dataset._replace(preprocessing=Preprocessing(224, 256))
