"""TensorFlow Datasets, on folders that are prepared here from stand-in images."""

import dataclasses
import io
import resource
import sys

import numpy as np
import photos
import pytest
import toy
from PIL import Image
from stand_ins import CUB, JPEGS

from fscil_jax import runner
from fscil_jax.config import Experiment
from fscil_jax.data import images, sources
from fscil_jax.data.protocol import DataSettings, split
from fscil_jax.data.sources import cifar, records
from fscil_jax.errors import UserError
from fscil_jax.methods import Prototype
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.runner import reading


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
        first = reading.read_data(experiment, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    with monkeypatch.context() as patch:
        patch.delattr(records.Records, "__getitem__")
        assert reading.read_data(experiment, tmp_path).sha256 == first.sha256
    shard = next(tmp_path.rglob("*-00007-of-*"))
    shard.write_bytes(shard.read_bytes()[:99])
    with pytest.raises(UserError, match=f"{shard.name} is damaged"):
        reading.read_data(experiment, tmp_path)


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


def test_an_unprepared_tfds_set_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(UserError, match=r'pip install "fscil-jax\[tfds\]"'):
        sources.load("tfds:mnist", tmp_path)
