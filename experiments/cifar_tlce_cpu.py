"""TLCE with two small networks, from scratch on CIFAR-100, for a laptop.

python launch.py --config=experiments/cifar_tlce_cpu.py

Features are averaged over an image and its mirror, but for `calibrated_single`. Lambda was chosen
on the validation protocol, without a tanh on TKN. To save a third training, `plain` is RHD before
its meta-training.
"""

import dataclasses

from ml_collections import ConfigDict

from fscil_experiments import cifar_tlce
from fscil_jax.config import Experiment
from fscil_jax.data.protocol import DataSettings
from fscil_jax.methods import Calibrated, Prototype, Rhd, Tlce
from fscil_jax.training.meta import MetaRecipe
from fscil_jax.training.supervised import Recipe


def get_config() -> ConfigDict:
    encoders = cifar_tlce.encoders("small")
    encoders["plain"] = dataclasses.replace(encoders["plain"], seed=0)
    return Experiment(
        data=DataSettings(name="cifar100", pool=100),
        encoders=encoders,
        train=Recipe(
            epochs=12,
            schedule="one_cycle",
            learning_rate=0.2,
            muon_rate=0.05,
            nesterov=True,
            cutmix=0.0,
        ),
        meta=MetaRecipe(
            episodes=150,
            queries=5,
            batch_size=100,
            schedule="one_cycle",
            learning_rate=0.5,
            weight_decay=0.0,
        ),
        methods={
            "prototype": Prototype("plain/last_flip"),
            "rhd": Rhd("rhd/last_flip"),
            "tkn": Prototype("tkn/last_flip"),
            "tlce": Tlce("rhd/last_flip", "tkn/last_flip", tkn_share=0.6, tkn_tanh=False),
            "calibrated_single": Calibrated("tkn/stack"),
        },
        method="tlce",
    ).to_config()
