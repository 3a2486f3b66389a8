"""miniImageNet, as FSCIL codebases distribute it: one folder of images and two CSV files."""

import csv
import pathlib

import numpy as np

from fscil_jax.data import split_lists
from fscil_jax.data.dataset import Dataset, Standard
from fscil_jax.data.images import Files
from fscil_jax.errors import require
from fscil_jax.models.preprocessing import Preprocessing


def load(data_dir: pathlib.Path) -> Dataset:
    """Returns the rows of `train.csv`, then those of `test.csv`."""
    spellings = ("miniimagenet", "miniImageNet", "mini_imagenet", "mini-imagenet")
    root = next(
        (data_dir / n for n in spellings if (data_dir / n).is_dir()), data_dir / spellings[0]
    )
    require(
        (root / "images").is_dir(),
        f"miniImageNet is not downloaded for you, because of ImageNet's terms; put images/ and "
        f"split/train.csv and split/test.csv in {root}",
    )
    train, test = (_rows(root / "split" / f"{part}.csv") for part in ("train", "test"))
    files, classes = zip(*train, *test, strict=True)
    names, labels = np.unique(classes, return_inverse=True)
    return Dataset(
        images=Files([f"{root}/images/{file}" for file in files]),
        labels=labels.astype(np.int32),
        is_test=np.arange(len(files)) >= len(train),
        names=tuple(names.tolist()),
        preprocessing=Preprocessing(84, 92, fit="stretch"),
        standard=Standard(60, 5, 5, lambda: split_lists.rows(data_dir, "mini_imagenet", files)),
    )


def _rows(path: pathlib.Path) -> list[list[str]]:
    require(path.is_file(), f"there is no {path}")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines) if "".join(row).strip()]
    require(
        rows[1:] and all(len(row) == 2 for row in rows),
        f"{path} must have a header, then a file name and a class on each line",
    )
    return rows[1:]
