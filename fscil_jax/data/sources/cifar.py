"""CIFAR-100, from either of its publisher's layouts, extracted or not."""

import io
import pathlib
import pickle
import tarfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fscil_jax.data.dataset import Dataset, Standard
from fscil_jax.data.sources import split_lists
from fscil_jax.data.sources.download import download
from fscil_jax.errors import UserError, require
from fscil_jax.models.preprocessing import Preprocessing

URL = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
SHA256 = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
IMAGES = (50_000, 10_000)  # Training, test.
_PIXELS = 3 * 32 * 32
_FILES = {
    "cifar-100-binary": ("train.bin", "test.bin", "fine_label_names.txt"),
    "cifar-100-python": ("train", "test", "meta"),
}
_Part = tuple[np.ndarray, np.ndarray]  # Pixels and labels.


def load(data_dir: pathlib.Path) -> Dataset:
    """Returns the training file's rows, then the test file's."""
    layout, source = _locate(data_dir)
    paths = [source / name for name in _FILES[layout]]
    *batches, meta = _read(source, _FILES[layout])
    if layout == "cifar-100-binary":
        parse, names = _binary, meta.decode("utf-8-sig", errors="replace").split()
    else:
        parse, (names,) = _pickled, _unpickle(meta, paths[2], "fine_label_names")
    require(len(names) == 100, f"{paths[2]} is damaged: it names {len(names)} classes, not 100")
    parts = [_checked(parse(batches[i], paths[i]), IMAGES[i], paths[i]) for i in range(2)]
    pixels, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    dataset = Dataset(
        images=np.ascontiguousarray(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)),
        labels=labels.astype(np.int32),
        is_test=np.arange(len(labels)) >= IMAGES[0],
        names=tuple(names),
    )
    return as_standard(dataset, data_dir)


def as_standard(dataset: Dataset, data_dir: pathlib.Path) -> Dataset:
    """Returns rows in the publisher's order with the usual preprocessing and protocol."""

    def sessions() -> list[np.ndarray]:
        return [np.array(rows, np.int64) for rows in split_lists.read(data_dir, "cifar100")]

    return dataset._replace(
        preprocessing=Preprocessing(32, 32, (0.507, 0.487, 0.441), (0.267, 0.256, 0.276)),
        standard=Standard(60, 5, 5, sessions, is_published=True),
    )


def _locate(data_dir: pathlib.Path) -> tuple[str, pathlib.Path]:
    """Returns a layout's name and the folder or archive that has it."""
    for suffix in ("", ".tar.gz", ".tar"):
        for layout in _FILES:
            if (data_dir / (layout + suffix)).exists():
                return layout, data_dir / (layout + suffix)
    instead = f"put cifar-100-binary or cifar-100-python, as a folder or a .tar.gz, in {data_dir}"
    return "cifar-100-binary", download(URL, SHA256, data_dir / "cifar-100-binary.tar.gz", instead)


def _read(source: pathlib.Path, names: Sequence[str]) -> list[bytes]:
    found = {}
    if source.is_dir():
        found = {name: (source / name).read_bytes() for name in names if (source / name).is_file()}
    else:
        try:
            with tarfile.open(source) as archive:
                for member in archive:
                    name = pathlib.PurePosixPath(member.name).name
                    if name in names and member.isfile() and (file := archive.extractfile(member)):
                        found[name] = file.read()
                # The compression's checksum is only verified at the end of the stream.
                archive.fileobj.read()  # type: ignore[call-arg]
        except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
            raise UserError(f"{source} is truncated or damaged; download it again") from error
    for name in names:
        require(name in found, f"{source} has no file named {name}")
    return [found[name] for name in names]


def _binary(content: bytes, path: pathlib.Path) -> _Part:
    """A record is the coarse label, the fine label and the pixels."""
    require(len(content) % (2 + _PIXELS) == 0, f"{path} is truncated: it ends inside an image")
    records = np.frombuffer(content, np.uint8).reshape(-1, 2 + _PIXELS)
    return records[:, 2:], records[:, 1]


def _pickled(content: bytes, path: pathlib.Path) -> _Part:
    pixels, labels = _unpickle(content, path, "data", "fine_labels")
    return np.asarray(pixels), np.asarray(labels)


def _checked(part: _Part, images: int, path: pathlib.Path) -> _Part:
    pixels, labels = part
    require(
        pixels.shape == (images, _PIXELS)
        and pixels.dtype == np.uint8
        and labels.shape == (images,),
        f"{path} is truncated or damaged: it has {labels.size} labelled images, not {images}",
    )
    require(np.isin(labels, np.arange(100)).all(), f"{path} is damaged: a label is not below 100")
    return part


class _ArraysOnly(pickle.Unpickler):
    """Builds NumPy arrays and plain containers, and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),
            ("_codecs", "encode"),
        }
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in allowed:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module, name)


def _unpickle(content: bytes, path: pathlib.Path, *keys: str) -> list[Any]:
    def text(value: Any) -> Any:
        return value.decode("latin1") if isinstance(value, bytes) else value

    try:
        loaded = _ArraysOnly(io.BytesIO(content), encoding="bytes").load()
        table = {text(key): value for key, value in loaded.items()}
        values = [table[key] for key in keys]
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise UserError(f"{path} is truncated or is not a CIFAR-100 file: {error}") from error
    return [
        [text(item) for item in value] if isinstance(value, list) else value for value in values
    ]
