"""The loaders, on folders whose lists are real or full-size and whose images are stand-ins."""

import hashlib
import json
import os
import pathlib
import tarfile

import numpy as np
import photos
import pytest
from PIL import Image
from stand_ins import CUB, stand_in

from fscil_jax import cli
from fscil_jax.config import Experiment
from fscil_jax.data import images, sources
from fscil_jax.data.protocol import DataSettings, split
from fscil_jax.data.sources import cub, split_lists
from fscil_jax.errors import UserError
from fscil_jax.runner import reading


def shots_of(dataset, protocol):
    rows = protocol.pool.rows[protocol.own_shots()].reshape(protocol.sessions, -1)
    return [{dataset.images.names[row].rpartition("/")[2] for row in part} for part in rows]


def listed(data_dir, name):
    return [{e.rpartition("/")[2] for e in part} for part in split_lists.read(data_dir, name)[1:]]


@pytest.mark.slow
def test_cub_has_the_standard_split(birds):
    dataset, protocol, digests, _ = reading.read_data(Experiment(data=CUB), birds)
    assert (protocol.standard, protocol.sessions, len(protocol.base.rows)) == (True, 10, 3000)
    assert ((protocol.test.labels < 100).sum(), len(protocol.test.rows)) == (2864, 5794)
    assert shots_of(dataset, protocol) == listed(birds, "cub200")
    assert protocol.names[100] == "101.White_Pelican"
    assert len(np.unique(digests[protocol.rows], axis=0)) == 2  # Colour and greyscale.


@pytest.mark.long
def test_imagenets_protocol_on_a_thousand_stand_in_classes(tmp_path):
    rng = np.random.default_rng(0)
    for label, pattern in enumerate(rng.integers(30, 220, (1000, 2, 2, 3))):
        for part, count in (("train", 12), ("val", 1)):
            (folder := tmp_path / "imagenet" / part / f"n{label:08d}").mkdir(parents=True)
            for number, pixels in enumerate(pattern + rng.integers(8, size=(count, 2, 2, 3))):
                Image.fromarray(np.uint8(pixels)).resize((48, 36)).save(folder / f"{number}.JPEG")
    smaller = "encoders.main.network=tiny", "encoders.main.size=16", "train.epochs=2", "draws=2"
    shorter = (f"methods.{name}.steps=5" for name in ("biag", "biag_literal", "biag_paper"))
    flags = [f"--config.{flag}" for flag in (*smaller, *shorter)]
    folders = f"--data_dir={tmp_path}", f"--workdir={tmp_path / 'run'}"
    assert cli.main(["run", "--config=imagenet_biag", *folders, *flags]) == 0
    results = json.loads((tmp_path / "run/results.json").read_text())["methods"]["biag"]
    assert [session["classes"] for session in results["sessions"]] == list(range(500, 1001, 50))
    assert results["sessions"][-1]["novel"] > 50


def test_mini_imagenet_has_the_standard_split(real_data, tmp_path):
    (stand_in(real_data, tmp_path, "miniimagenet") / "images").mkdir()
    dataset = sources.load("mini_imagenet", tmp_path)
    protocol = split(dataset, DataSettings("mini_imagenet"))
    assert (protocol.standard, protocol.sessions, len(protocol.base.rows)) == (True, 8, 30_000)
    assert np.bincount(protocol.test.labels).tolist() == [100] * 100
    assert shots_of(dataset, protocol) == listed(tmp_path, "mini_imagenet")
    assert pathlib.Path(dataset.images[0]).parent == tmp_path / "miniimagenet/images"


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("train", lambda lines: lines[: 1 + 64 * 500], "32000 different images in 64 classes"),
        ("test", lambda lines: lines[1:], "must have a header"),
        ("test", lambda lines: lines[:-80], "9920 different images"),
        ("test", lambda lines: [*lines[:-1], lines[-2]], "9999 different images"),
        ("test", lambda lines: [*lines[:-1], "train0-99.jpg,n99"], "both list train0-99.jpg"),
        ("test", lambda lines: [x.replace("n99", "m") for x in lines], "other classes"),
    ],
    ids=["few-shot", "no header", "short", "repeated", "in both", "other classes"],
)
def test_a_wrong_list_of_mini_imagenet_is_named(tmp_path, name, edit, message):
    root = tmp_path / "miniimagenet"
    for folder in ("images", "split"):
        (root / folder).mkdir(parents=True)
    for part, count in (("train", 500), ("test", 100)):
        lines = [f"{part}{i}-{c}.jpg,n{c}" for c in range(100) for i in range(count)]
        lines = ["filename,label", *lines]
        (root / f"split/{part}.csv").write_text("\n".join(edit(lines) if part == name else lines))
    with pytest.raises(UserError, match=rf"{name}\.csv.*{message}"):
        sources.load("mini_imagenet", tmp_path)


def test_cub_with_another_test_set_is_not_called_standard(tmp_path):
    dataset = cub.arrange(["a/0.jpg", "a/1.jpg"], str, np.array([True, False]), tmp_path)
    with pytest.raises(UserError, match=r"has 1 test images.*train_test_split\.txt has 5794"):
        dataset.standard.sessions()


def test_cubs_archive_writes_nothing_outside_its_folder(tmp_path):
    with tarfile.open(tmp_path / "CUB_200_2011.tgz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../stray"))
    with pytest.raises(UserError, match=r"has the path \.\./stray"):
        cub.load(tmp_path)
    assert not (tmp_path / "stray").exists()


def test_cub_is_downloaded_and_unpacked(server, tmp_path, monkeypatch):
    root = photos.write(tmp_path / "CUB_200_2011/images", ["red", "blue"], [0, 1]).parent
    (root / "images.txt").write_text(
        "1 red/0.png\r\n2 red/1.png\r\n3 blue/0.png\r\n4 blue/1.png\r\n"
    )
    (root / "train_test_split.txt").write_text("1 1\n2 0\n3 0\n4 1\n\n")
    with tarfile.open(server[0] / "cub.tgz", "w:gz") as archive:
        archive.add(root, root.name)
    monkeypatch.setattr(cub, "URL", f"{server[1]}/cub.tgz")
    monkeypatch.setattr(
        cub, "SHA256", hashlib.sha256((server[0] / "cub.tgz").read_bytes()).hexdigest()
    )
    dataset = cub.load(tmp_path / "data")
    assert (dataset.names, dataset.is_test.tolist()) == (
        ("blue", "red"),
        [True, False, False, True],
    )
    np.testing.assert_array_equal(images.decoded(dataset.images, 3), photos.pictures("red", [1])[0])


@pytest.mark.parametrize("name", ["mini_imagenet", "imagenet", "cub200", "folder:absent"])
def test_missing_data_says_where_it_belongs(name, tmp_path):
    with pytest.raises(UserError, match="absent" if ":" in name else str(tmp_path)):
        sources.load(name, tmp_path)


def test_a_folder_keeps_its_own_test_set_or_gets_one(tmp_path):
    photos.write(tmp_path / "train", ["red", "blue"], range(10))
    whole = sources.load(f"folder:{tmp_path / 'train'}", tmp_path)
    assert np.bincount(whole.labels[whole.is_test]).tolist() == [2, 2]
    photos.write(tmp_path / "Val", ["red", "blue"], [10])
    parted = sources.load(f"folder:{tmp_path}", tmp_path)
    tested = [
        os.path.relpath(parted.images[row], tmp_path) for row in np.flatnonzero(parted.is_test)
    ]
    assert tested == ["Val/blue/10.png", "Val/red/10.png"]


def test_missing_and_corrupt_images_are_named_before_training(tmp_path):
    photos.write(tmp_path, ["red", "green", "blue"], range(7))
    (tmp_path / "red/3.png").write_bytes((tmp_path / "red/3.png").read_bytes()[:200])
    (tmp_path / "blue/gone.jpg").symlink_to(tmp_path / "nowhere")
    experiment = Experiment(data=DataSettings(f"folder:{tmp_path}", base_classes=2, ways=1))
    with pytest.raises(UserError, match=r"blue/gone.jpg: No such file.*red/3.png: it is damaged"):
        reading.read_data(experiment, tmp_path)
