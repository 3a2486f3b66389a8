"""Data sets whose lists are real and whose images are stand-ins."""

import shutil

import photos
import pytest

from fscil_jax.data.protocol import DataSettings

JPEGS = [photos.encoded(photos.picture((90,) * 3, 0).convert(m), "JPEG") for m in ("RGB", "L")]
CUB = DataSettings("cub200", base_classes=100, ways=10)


def stand_in(real_data, folder, lists):
    """Returns a data folder with the split lists, and a copy of a data set's own list files."""
    if not (real_data / lists).is_dir():
        pytest.skip(f"FSCIL_DATA_DIR does not hold {lists}")
    (folder / "index_list").symlink_to(real_data.resolve() / "index_list")
    for file in [*(real_data / lists).glob("*.txt"), *(real_data / lists).glob("split/*.csv")]:
        target = folder / file.relative_to(real_data)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    return folder / lists
