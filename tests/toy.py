"""An experiment that runs in seconds: twelve classes of noisy 8 x 8 patterns."""

import numpy as np

from fscil_jax.config import Experiment
from fscil_jax.data import sources
from fscil_jax.data.dataset import Dataset
from fscil_jax.data.protocol import DataSettings
from fscil_jax.methods import BiAG, Prototype
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.storage import journal
from fscil_jax.training.supervised import Recipe


def load(data_dir=None):
    rng = np.random.default_rng(0)
    labels = np.arange(12, dtype=np.int32).repeat(26)
    patterns = rng.uniform(40, 215, (12, 2, 2, 3)).repeat(4, 1).repeat(4, 2)
    images = (patterns[labels] + rng.normal(0, 40, (len(labels), 8, 8, 3))).clip(0, 255)
    return Dataset(
        images.astype(np.uint8),
        labels,
        is_test=np.tile(np.arange(26) >= 16, 12),
        names=tuple(f"class {i}" for i in range(12)),
        preprocessing=Preprocessing(8, 8, (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)),
    )


sources.SOURCES.setdefault("toy", load)
EXPERIMENT = Experiment(
    data=DataSettings(name="toy", base_classes=8, ways=2, shots=3),
    encoders={"main": EncoderSettings(network="tiny", head="cosine")},
    train=Recipe(epochs=12, batch_size=16, learning_rate=0.05, flip=False),
    methods={"prototype": Prototype(), "biag": BiAG(depth=1, steps=10, episodes=2)},
    draws=3,
)


def get_config():
    return EXPERIMENT.to_config()


def log_of(folder):
    """Returns a run's log without its clock readings."""
    return [row | {"images_per_second": None} for row in journal.read(folder)]
