"""A short run on the validation protocol, to compare losses.

fscil sweep --config=cifar_losses --config.train.kind=supervised,closer,alice --config.seed=0,1,2
"""

from ml_collections import ConfigDict

from fscil_jax.config import Experiment
from fscil_jax.data.protocol import DataSettings
from fscil_jax.methods import Calibrated, Prototype
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.training.supervised import Recipe


def get_config() -> ConfigDict:
    return Experiment(
        data=DataSettings(name="cifar100", validation=True, pool=100),
        encoders={"main": EncoderSettings(network="tiny", head="cosine")},
        train=Recipe(
            epochs=6,
            schedule="one_cycle",
            learning_rate=0.2,
            nesterov=True,
            muon_rate=0.05,
            muon_decay=0.02,
            cutmix=0.0,
        ),
        methods={"prototype": Prototype(), "calibrated": Calibrated("last")},
        method="prototype",
    ).to_config()
