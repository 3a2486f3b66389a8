"""miniImageNet, as FSCIL codebases distribute it: one folder of images and two CSV files."""

import collections
import csv
import functools
import pathlib

import numpy as np

from fscil_jax.data.dataset import Dataset, Standard
from fscil_jax.data.images import Files
from fscil_jax.data.sources import split_lists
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
    train, test = _rows(root / "split/train.csv", 500), _rows(root / "split/test.csv", 100)
    problem = f"{root / 'split/test.csv'} does not go with train.csv"
    require({c for _, c in train} == {c for _, c in test}, f"{problem}: it has other classes")
    shared = sorted({file for file, _ in train} & {file for file, _ in test})
    require(not shared, f"{problem}: both list {', '.join(shared[:3])}")
    files, classes = zip(*train, *test, strict=True)
    names, labels = np.unique(classes, return_inverse=True)
    sessions = functools.partial(split_lists.rows, data_dir, "mini_imagenet", files)
    return Dataset(
        images=Files([f"{root}/images/{file}" for file in files]),
        labels=labels.astype(np.int32),
        is_test=np.arange(len(files)) >= len(train),
        names=tuple(names.tolist()),
        preprocessing=Preprocessing(84, 92, fit="stretch"),
        standard=Standard(60, 5, 5, sessions, is_published=True),
    )


def _rows(path: pathlib.Path, per_class: int) -> list[list[str]]:
    """Returns the file and class on each line of a list, which must be the whole standard one."""
    require(path.is_file(), f"there is no {path}")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines) if "".join(row).strip()]
    require(
        rows[1:] and all(len(row) == 2 for row in rows) and "." not in rows[0][0],
        f"{path} must have a header, then a file name, a comma and a class on each line",
    )
    counts = collections.Counter(dict(rows[1:]).values())  # type: ignore[arg-type]
    require(
        list(counts.values()) == [per_class] * 100 and len(rows) == 100 * per_class + 1,
        f"{path} lists {counts.total()} different images in {len(counts)} classes, but FSCIL's "
        f"list has {per_class} in each of 100 classes, each once. The few-shot lists, which divide "
        "the classes 64/16/20, are other files",
    )
    return rows[1:]
