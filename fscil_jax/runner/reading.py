"""An experiment's images, each read once before anything trains."""

import pathlib
from typing import NamedTuple

import jax
import numpy as np

from fscil_jax import __version__, progress
from fscil_jax.config import Experiment
from fscil_jax.data import cache, feature_files, images
from fscil_jax.data.dataset import Dataset
from fscil_jax.data.protocol import Protocol
from fscil_jax.errors import printable
from fscil_jax.hardware import hosts
from fscil_jax.hashing import fingerprint


class Data(NamedTuple):
    """An experiment's images, all of which were read once without error."""

    dataset: Dataset
    split: Protocol
    digests: np.ndarray  # By row of the data set. They may be zero outside the split.
    supplied: dict[str, feature_files.Supplied]  # For the encoders that are files of features.

    @property
    def sha256(self) -> str:
        """A hash of all that the run reads."""
        used = np.zeros_like(self.digests)
        used[self.split.rows] = self.digests[self.split.rows]
        return fingerprint(used, self.dataset.labels, self.dataset.names, self.split.sha256)

    @property
    def base_sha256(self) -> str:
        """A hash of the base session's images and labels."""
        return fingerprint(self.digests[self.split.base.rows], self.split.base.labels)


def read_data(experiment: Experiment, data_dir: pathlib.Path, fresh: bool = False) -> Data:
    """Returns the checked data. Each host decodes its share of the images."""
    hosts.require_same("settings", experiment.to_dict)
    dataset, split = hosts.first_then_others(lambda: experiment.prepare(data_dir))
    sample = split.rows[:: max(1, len(split.rows) // 64)]
    listed = dataset.labels, dataset.names, split.sha256
    hosts.require_same("data", lambda: (listed, images.digests(dataset.images, sample)))
    paths = {name: experiment.features_of(name) for name in experiment.encoders}
    supplied = {n: feature_files.load(path, dataset, split) for n, path in paths.items() if path}
    hosts.require_same("features", lambda: [features.sha256 for features in supplied.values()])
    for name, features in supplied.items():
        progress.log.info("%s: %s stands in for the encoder", name, printable(features.path))
    # The split's hash covers the images that a cap leaves out.
    rows = np.unique(np.concatenate([split.rows, *split.defining]))
    version = getattr(dataset.images, "version", "")
    name = f"pixels-{__version__}-{version}"
    digests = cache.load(name) if version and not fresh else None
    digests = np.zeros((len(dataset.labels), 8), np.uint8) if digests is None else digests
    share = rows[jax.process_index() :: jax.process_count()]
    missing = share[~digests[share].any(1)]
    if len(missing) and isinstance(dataset.images, images.Files):
        progress.log.info("checking %d images", len(missing))
    digests[missing] = images.digests(dataset.images, missing)
    digests = hosts.gathered(digests).max(0)
    if version and len(missing):
        cache.save(name, digests)
    images.require_readable(dataset.images, np.sort(split.rows[~digests[split.rows].any(1)]))
    return Data(dataset, split, digests, supplied)
