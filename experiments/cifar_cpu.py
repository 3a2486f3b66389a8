"""A small network trained from scratch on CIFAR-100: under half an hour on two cores.

python launch.py --config=experiments/cifar_cpu.py

Every method reads features that are averaged over an image and its mirror.
"""

from ml_collections import ConfigDict

from fscil_jax.config import Experiment
from fscil_jax.data.protocol import DataSettings
from fscil_jax.methods import METHODS
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.training.supervised import Recipe


def get_config() -> ConfigDict:
    return Experiment(
        data=DataSettings(name="cifar100"),
        encoders={"main": EncoderSettings(network="small", head="cosine")},
        train=Recipe(epochs=40, schedule="one_cycle", learning_rate=0.2, nesterov=True),
        methods={name: kind(view=kind.view + "_flip") for name, kind in METHODS.items()},
        method="calibrated",
    ).to_config()
