"""The loaders, on folders whose lists are real or full-size and whose images are stand-ins."""

import dataclasses
import hashlib
import io
import json
import os
import pathlib
import resource
import shutil
import sys
import tarfile

import numpy as np
import photos
import pytest
import toy
from PIL import Image

from fscil_jax import cli, runner, stages
from fscil_jax.config import Experiment
from fscil_jax.data import cifar, cub, images, records, sources, split_lists
from fscil_jax.data.protocol import DataSettings, split
from fscil_jax.errors import UserError
from fscil_jax.methods import Prototype
from fscil_jax.models.encoder import EncoderSettings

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


@pytest.fixture(scope="module")
def birds(real_data, tmp_path_factory):
    root = stand_in(real_data, tmp_path_factory.mktemp("cub"), "CUB_200_2011")
    for number, line in enumerate((root / "images.txt").read_text().splitlines()):
        path = root / "images" / line.split()[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(JPEGS[number % 100 == 0])
    return root.parent


def shots_of(dataset, protocol):
    rows = protocol.pool.rows[protocol.own_shots()].reshape(protocol.sessions, -1)
    return [{dataset.images.names[row].rpartition("/")[2] for row in part} for part in rows]


def listed(data_dir, name):
    return [{e.rpartition("/")[2] for e in part} for part in split_lists.read(data_dir, name)[1:]]


def prepare_tfds(folder, name, labels, parts, identity="id", shards=None):
    """Writes a prepared TFDS folder from (identity, encoded image, label) by split."""
    import tensorflow_datasets as tfds

    with tfds.core.registered.skip_registration():

        class StandIn(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                features = {"image": tfds.features.Image(), identity: tfds.features.Text()}
                features["label"] = tfds.features.ClassLabel(names=labels)
                return tfds.core.DatasetInfo(
                    builder=self, features=tfds.features.FeaturesDict(features)
                )

            def _split_generators(self, manager):
                return {part: self._generate_examples(rows) for part, rows in parts.items()}

            def _generate_examples(self, rows):
                for key, image, label in rows:
                    yield key, {identity: key, "image": io.BytesIO(image), "label": int(label)}

    StandIn.name = name
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    StandIn(data_dir=folder, file_format="array_record").download_and_prepare(
        download_config=config
    )


@pytest.mark.slow
def test_cub_has_the_standard_split(birds):
    dataset, protocol, digests = stages.read_data(Experiment(data=CUB), birds)
    assert (protocol.standard, protocol.sessions, len(protocol.base.rows)) == (True, 10, 3000)
    assert ((protocol.test.labels < 100).sum(), len(protocol.test.rows)) == (2864, 5794)
    assert shots_of(dataset, protocol) == listed(birds, "cub200")
    assert protocol.names[100] == "101.White_Pelican"
    assert len(np.unique(digests[protocol.rows], axis=0)) == 2  # Colour and greyscale.


@pytest.mark.slow
def test_cub_through_tfds_has_the_same_split(birds, tmp_path):
    own = sources.load("cub200", birds)
    rows = list(zip(own.images.names, own.labels, own.is_test, strict=True))
    parts = {
        part: [("/".join(path.split("/")[-2:]), JPEGS[0], c) for path, c, t in rows if t == is_test]
        for part, is_test in (("train", False), ("test", True))
    }
    prepare_tfds(tmp_path, "caltech_birds2011", own.names, parts, "image/filename")
    (tmp_path / "index_list").symlink_to(birds / "index_list")
    through = split(sources.load("tfds:caltech_birds2011", tmp_path), CUB)
    assert (through.standard, through.sha256) == (True, split(own, CUB).sha256)


@pytest.mark.slow
def test_cifar_through_tfds_has_the_same_split_and_pixels(real_data, tmp_path):
    own, probes = cifar.load(real_data), (0, 6, 49_999, 59_999)

    def row(part, i, offset):
        is_real = offset + i in probes
        content = photos.encoded(Image.fromarray(own.images[offset + i]), "PNG") if is_real else b""
        return f"{part}_{i:05d}", content or JPEGS[1], own.labels[offset + i]

    sizes = {"train": (50_000, 0), "test": (10_000, 50_000)}
    parts = {part: [row(part, i, start) for i in range(n)] for part, (n, start) in sizes.items()}
    prepare_tfds(tmp_path, "cifar100", own.names, parts)
    (tmp_path / "index_list").symlink_to(real_data.resolve() / "index_list")
    through = sources.load("tfds:cifar100", tmp_path)
    assert split(through, DataSettings()).sha256 == split(own, DataSettings()).sha256
    assert through.preprocessing == own.preprocessing
    for probe in probes:
        np.testing.assert_array_equal(images.decoded(through.images, probe), own.images[probe])


def colours(count):
    return [
        (f"{name}{seed}", photos.encoded(image, "PNG"), label)
        for label, name in enumerate(photos.COLOURS)
        for seed, image in enumerate(photos.pictures(name, range(count)))
    ]


def test_any_tfds_set_is_read_and_gets_a_test_set_if_it_has_no_labelled_one(tmp_path):
    parts = {"train": colours(5), "test": [("x", JPEGS[0], -1)]}
    prepare_tfds(tmp_path, "colours", list(photos.COLOURS), parts)
    dataset = sources.load("tfds:colours", tmp_path)
    assert np.bincount(dataset.labels[dataset.is_test]).tolist() == [1] * 5
    for row, label in enumerate(dataset.labels):
        colour = np.mean(images.decoded(dataset.images, row), (0, 1))
        np.testing.assert_allclose(colour, photos.COLOURS[dataset.names[label]], atol=30)


def test_a_tfds_set_of_more_shards_than_open_files_is_read_once(tmp_path, monkeypatch):
    prepare_tfds(tmp_path, "colours", list(photos.COLOURS), {"train": colours(60)}, shards=256)
    experiment = Experiment(data=DataSettings("tfds:colours", base_classes=3, ways=2))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        first = stages.read_data(experiment, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    with monkeypatch.context() as patch:
        patch.delattr(records.Records, "__getitem__")
        assert stages.read_data(experiment, tmp_path).sha256 == first.sha256
    shard = next(tmp_path.rglob("*-00007-of-*"))
    shard.write_bytes(shard.read_bytes()[:99])
    with pytest.raises(UserError, match=f"{shard.name} is damaged"):
        stages.read_data(experiment, tmp_path)


@pytest.mark.slow
def test_a_run_on_a_prepared_tfds_folder(tmp_path):
    prepare_tfds(tmp_path, "colours", list(photos.COLOURS), {"train": colours(10)})
    experiment = dataclasses.replace(
        toy.EXPERIMENT,
        data=DataSettings("tfds:colours", base_classes=3, ways=2, shots=2),
        encoders={"main": EncoderSettings("tiny", size=16)},
        methods={"prototype": Prototype()},
        method="prototype",
    )
    assert runner.run(experiment, tmp_path / "run", tmp_path)["methods"]["prototype"]["last"] >= 80


@pytest.mark.long
def test_imagenets_protocol_on_a_thousand_stand_in_classes(tmp_path):
    rng = np.random.default_rng(0)
    for label, pattern in enumerate(rng.integers(30, 220, (1000, 2, 2, 3))):
        for part, count in (("train", 12), ("val", 1)):
            (folder := tmp_path / "imagenet" / part / f"n{label:08d}").mkdir(parents=True)
            for number, pixels in enumerate(pattern + rng.integers(8, size=(count, 2, 2, 3))):
                Image.fromarray(np.uint8(pixels)).resize((48, 36)).save(folder / f"{number}.JPEG")
    smaller = "encoders.main.network=tiny", "encoders.main.size=16", "train.epochs=2", "draws=2"
    shorter = "methods.biag.steps=5", "methods.biag_literal.steps=5"
    flags = [f"--config.{flag}" for flag in (*smaller, *shorter)]
    folders = f"--data_dir={tmp_path}", f"--workdir={tmp_path / 'run'}"
    assert cli.main(["run", "--config=imagenet_biag", *folders, *flags]) == 0
    results = json.loads((tmp_path / "run/results.json").read_text())["methods"]["biag"]
    assert [session["classes"] for session in results["sessions"]] == list(range(500, 1001, 50))
    assert results["sessions"][-1]["novel"] > 50


def test_an_unprepared_tfds_set_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(UserError, match=r'pip install "fscil-jax\[tfds\]"'):
        sources.load("tfds:mnist", tmp_path)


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
    monkeypatch.delattr(tarfile.TarFile, "extractall")  # It has no filter before Python 3.11.4.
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
        stages.read_data(experiment, tmp_path)
