import hashlib
import os
import pickle
import shutil
import struct

import numpy as np
import pytest

from fscil_jax.data.protocol import DataSettings, split
from fscil_jax.data.sources import cifar, split_lists
from fscil_jax.errors import UserError

RECORDS = np.random.default_rng(0).integers(100, size=(7, 3074), dtype=np.uint8)
PARTS = {"train": RECORDS[:5], "test": RECORDS[5:]}
NAMES = [f"name_{i}" for i in range(100)]
LIST = b"3\n1\n4\n"


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(cifar, "IMAGES", (5, 2))
    monkeypatch.setattr(split_lists, "SHA256", {"cifar100": (hashlib.sha256(LIST).hexdigest(),)})


def python2_pickle(value):
    """Returns what Python 2 wrote: byte strings, and NumPy's old module path."""

    def dump(x):
        if isinstance(x, str):
            return dump(x.encode())
        if isinstance(x, bytes):
            return b"T" + struct.pack("<i", len(x)) + x
        if isinstance(x, int):
            return b"J" + struct.pack("<i", x)
        if isinstance(x, list):
            return b"](" + b"".join(map(dump, x)) + b"e"
        if isinstance(x, dict):
            return b"}(" + b"".join(dump(k) + dump(v) for k, v in x.items()) + b"u"
        empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R"
        dtype = b"cnumpy\ndtype\nU\2u1K\0K\1\x87R(K\3U\1|NNN" + 2 * dump(-1) + b"K\0tb"
        shape = dump(x.shape[0]) + dump(x.shape[1]) + b"\x86"
        return empty + b"(K\1" + shape + dtype + b"\x89" + dump(x.tobytes()) + b"tb"

    return b"\x80\2" + dump(value) + b"."


def write(data_dir, layout, archive=None):
    folder = data_dir / ("cifar-100-binary" if layout == "binary" else "cifar-100-python")
    folder.mkdir(parents=True)
    if layout == "binary":
        (folder / "fine_label_names.txt").write_text("\n".join(NAMES) + "\n\n")
        for name, records in PARTS.items():
            records.tofile(folder / f"{name}.bin")
    else:
        dumps = python2_pickle if layout == "python2" else lambda x: pickle.dumps(x, layout)
        (folder / "meta").write_bytes(dumps({"fine_label_names": NAMES}))
        for name, records in PARTS.items():
            batch = {"data": records[:, 2:].copy(), "fine_labels": records[:, 1].tolist()}
            (folder / name).write_bytes(dumps(batch))
    if archive:
        shutil.make_archive(folder, archive, data_dir, folder.name)
        shutil.rmtree(folder)
    return folder


def assert_is_the_data(dataset):
    assert dataset.images[6, 1, 2, 1] == RECORDS[6, 2 + 1024 + 32 + 2]
    np.testing.assert_array_equal(
        dataset.images.transpose(0, 3, 1, 2).reshape(7, -1), RECORDS[:, 2:]
    )
    np.testing.assert_array_equal(dataset.labels, RECORDS[:, 1])
    assert dataset.is_test.tolist() == [False] * 5 + [True] * 2
    assert dataset.names == tuple(NAMES)


@pytest.mark.parametrize("archive", [None, "gztar", "tar"])
@pytest.mark.parametrize("layout", ["binary", "python2", 2, 4, 5])
def test_every_layout_gives_the_same_data(small, tmp_path, layout, archive):
    write(tmp_path, layout, archive)
    assert_is_the_data(cifar.load(tmp_path))


@pytest.mark.parametrize(
    ("layout", "archive", "file", "kept"),
    [
        ("binary", None, "cifar-100-binary/train.bin", 5000),
        ("binary", None, "cifar-100-binary/test.bin", 3074),
        ("binary", None, "cifar-100-binary/test.bin", 0),
        (4, None, "cifar-100-python/train", 5000),
        ("binary", "gztar", "cifar-100-binary.tar.gz", 5000),
        ("binary", "gztar", "cifar-100-binary.tar.gz", -4),
    ],
)
def test_a_truncated_file_is_named(small, tmp_path, layout, archive, file, kept):
    write(tmp_path, layout, archive)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:kept])
    with pytest.raises(UserError, match=f"{file} is truncated"):
        cifar.load(tmp_path)


def test_a_missing_file_is_named(small, tmp_path):
    (write(tmp_path, "binary") / "test.bin").unlink()
    with pytest.raises(UserError, match=r"no file named test\.bin"):
        cifar.load(tmp_path)


def test_a_pickle_cannot_run_code(small, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (write(tmp_path, 4) / "train").write_bytes(pickle.dumps({"data": MakesAFolder()}))
    with pytest.raises(UserError, match="asks to run"):
        cifar.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_downloads_are_checked(small, tmp_path, server, monkeypatch):
    root, url = server
    write(root / "data", "binary", "gztar")
    monkeypatch.setattr(cifar, "URL", f"{url}/data/cifar-100-binary.tar.gz")
    with pytest.raises(UserError, match="wrong checksum"):
        cifar.load(tmp_path)
    assert not list(tmp_path.iterdir())

    archive = (root / "data/cifar-100-binary.tar.gz").read_bytes()
    monkeypatch.setattr(cifar, "SHA256", hashlib.sha256(archive).hexdigest())
    monkeypatch.setattr(split_lists, "URL", url)
    (root / "cifar100").mkdir()
    (root / "cifar100/session_1.txt").write_bytes(LIST)
    tmp_path.chmod(0o750)  # A data folder that a group shares.
    dataset = cifar.load(tmp_path)
    assert (tmp_path / "cifar-100-binary.tar.gz").stat().st_mode & 0o777 == 0o640
    assert_is_the_data(dataset)
    assert dataset.standard.sessions()[0].tolist() == [3, 1, 4]


def test_without_a_download_the_error_says_what_to_put_where(small, tmp_path):
    with pytest.raises(UserError, match=f"put cifar-100-binary .* in {tmp_path}"):
        cifar.load(tmp_path)
    with pytest.raises(UserError, match=f"put session_1.txt .* in {tmp_path}/index_list/cifar100"):
        split_lists.read(tmp_path, "cifar100")


def test_lists_may_be_saved_on_windows_but_not_changed(small, tmp_path):
    path = tmp_path / "index_list/cifar100/session_1.txt"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"\xef\xbb\xbf3\r\n1 \r\n\r\n4")
    assert split_lists.read(tmp_path, "cifar100") == [["3", "1", "4"]]
    path.write_bytes(b"3\n1\n5\n")
    with pytest.raises(UserError, match="not the standard list"):
        split_lists.read(tmp_path, "cifar100")


@pytest.mark.slow
def test_real_cifar_has_the_standard_split(real_data):
    dataset = cifar.load(real_data)
    protocol = split(dataset, DataSettings())
    assert protocol.standard
    assert (dataset.names[0], dataset.names[60]) == ("apple", "plain")
    assert [len(part.rows) for part in protocol[4:7]] == [30_000, 20_000, 10_000]
    for session, shots in enumerate(protocol.own_shots(), start=2):
        listed = (real_data / f"index_list/cifar100/session_{session}.txt").read_text().split()
        assert set(protocol.pool.rows[shots.ravel()]) == set(map(int, listed))
    means = dataset.images[:50_000:10].mean((0, 1, 2)) / 255
    np.testing.assert_allclose(means, dataset.preprocessing.mean, atol=0.01)
