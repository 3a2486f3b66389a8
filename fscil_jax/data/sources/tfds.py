"""Image classification sets of TensorFlow Datasets. Reading them needs no TensorFlow."""

import importlib.util
import os
import pathlib
from typing import Any, NamedTuple

import numpy as np

from fscil_jax.data import cache
from fscil_jax.data.dataset import Dataset
from fscil_jax.data.images import Files
from fscil_jax.data.sources import cifar, cub, folder
from fscil_jax.data.sources.records import Records
from fscil_jax.errors import UserError, require
from fscil_jax.paths import expanded

_IDENTITIES = ("id", "image/filename", "file_name", "filename")


class Example(NamedTuple):
    """Where a record is, and what it says of its image."""

    split: str
    index_in_split: int
    label: int
    identity: str  # The publisher's name for it, if the data set keeps one.


def load(name: str, data_dir: pathlib.Path) -> Dataset:
    """Returns `<name>[/<config>][:<version>]`, which is prepared first if it is missing."""
    builder = _builder(name, data_dir)
    info, (image_key, label_key) = builder.info, _keys(builder.info, name)
    require("train" in info.splits, f"tfds:{name} has no train split")
    parts = [part for part in ("train", "test", "validation", "val") if part in info.splits]
    records = {part: Records(builder, part) for part in parts}

    def examples(part: str) -> list[Example]:
        index = _index(records[part], label_key).tolist()
        found = [
            Example(part, i, label, identity.decode(errors="replace"))
            for i, (label, identity) in enumerate(index)
        ]
        # TFDS shuffles the examples; their identities give back the publisher's order.
        return sorted((e for e in found if e.label >= 0), key=lambda e: e.identity)

    # Some test splits have no labels.
    rows = examples("train") + next(filter(None, map(examples, parts[1:])), [])
    labels = np.array([example.label for example in rows], np.int32)
    is_test = np.array([example.split != "train" for example in rows])
    names = [e.identity or f"example {e.index_in_split} of {name}'s {e.split} split" for e in rows]

    def fetch(row: int) -> bytes:
        return records[rows[row].split][rows[row].index_in_split][image_key].bytes_list.value[0]

    version = "-".join(records[part].version() for part in parts)
    if info.name == "caltech_birds2011":
        return cub.arrange(names, fetch, is_test, data_dir, version)
    is_test = is_test if is_test.any() else folder.held_out(labels)
    classes = tuple(info.features[label_key].names)
    dataset = Dataset(Files(names, fetch, version), labels, is_test, classes)
    return cifar.as_standard(dataset, data_dir) if info.name == "cifar100" else dataset


def _builder(name: str, data_dir: pathlib.Path) -> Any:
    import tensorflow_datasets as tfds  # Slow to import.

    path, _, version = name.partition(":")
    require(path, "config.data.name=tfds: needs a name after the colon")
    usual = expanded(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))
    roots = data_dir / path, data_dir / "tensorflow_datasets" / path, usual / path
    try:
        for root in roots:
            found = root.glob(f"**/{version or '[0-9]*.*[0-9]'}/dataset_info.json")
            newest_last = sorted((f.parent for f in found), key=lambda f: tfds.core.Version(f.name))
            builders = [tfds.builder_from_directory(folder) for folder in newest_last]
            builders = [b for b in builders if b.info.file_format.value == "array_record"]
            configs = sorted({b.info.config_name for b in builders})
            require(len(configs) < 2, f"choose one of {', '.join(f'{path}/{c}' for c in configs)}")
            if builders:
                return builders[-1]
        require(
            importlib.util.find_spec("tensorflow"),
            f"it is not prepared in the array_record format in {', '.join(map(str, roots))}; "
            'preparing it needs the extra: pip install "fscil-jax[tfds]"',
        )
        builder = tfds.builder(name, data_dir=roots[1].parents[path.count("/")], **_FORMAT)
        builder.download_and_prepare()
        return builder
    except Exception as error:  # Each data set's builder fails in its own way.
        raise UserError(f"cannot read tfds:{name}: {str(error)[:500]}") from error


_FORMAT = {"file_format": "array_record"}


def _keys(info: Any, name: str) -> tuple[str, str]:
    """Returns the names of the image and of the label."""
    image, label = info.supervised_keys or ("image", "label")
    kinds = {key: type(feature).__name__ for key, feature in info.features.items()}
    require(
        (kinds.get(str(image)), kinds.get(str(label))) == ("Image", "ClassLabel"),
        f"tfds:{name} is not an image classification set: its features are {', '.join(kinds)}",
    )
    return image, label


def _index(records: Records, label_key: str) -> np.ndarray:
    """Returns each record's label and identity. Only the first call reads the records."""
    name = f"labels-{records.version()}"
    if (index := cache.load(name)) is not None:
        return index
    rows = []
    for position in range(len(records)):
        record = records[position]
        ids = [record[key].bytes_list.value for key in _IDENTITIES if key in record]
        rows.append((record[label_key].int64_list.value[0], ids[0][0] if ids and ids[0] else b""))
    longest = max([1, *(len(identity) for _, identity in rows)])
    cache.save(name, index := np.array(rows, f"i8,S{longest}"))
    return index
