"""The whole pipeline on generated glyphs: no download, about a minute on two cores.

python launch.py --config=experiments/quickstart.py
"""

from ml_collections import ConfigDict

from fscil_jax.config import Experiment
from fscil_jax.data.protocol import DataSettings
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.training.supervised import Recipe


def get_config() -> ConfigDict:
    return Experiment(
        data=DataSettings(name="glyphs"),
        encoders={"main": EncoderSettings(network="tiny", head="cosine")},
        train=Recipe(
            epochs=10,
            batch_size=64,
            schedule="one_cycle",
            learning_rate=0.2,
            nesterov=True,
            crop_area=0.8,
            flip=False,  # A mirrored b is a d.
            cutmix=0.0,
        ),
        draws=20,
    ).to_config()
