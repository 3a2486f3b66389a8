"""What each part of the modified BiAG adds, on the validation protocol: 5 minutes on two cores.

python launch.py --config=experiments/cifar_cpu_ablation.py
"""

import dataclasses
import functools

from ml_collections import ConfigDict

from fscil_experiments import cifar_cpu
from fscil_jax.config import from_config


def get_config() -> ConfigDict:
    full = from_config(cifar_cpu.get_config())
    biag = functools.partial(dataclasses.replace, full.methods["biag"])
    no_modules = {"scm": False, "wsa": False, "wpaa": False}
    variants = {
        "gain": biag(whitening=0.0, **no_modules),
        "no_whitening": biag(whitening=0.0),
        "whitening": biag(steps=1, learning_rate=0.0),  # Every gate stays at zero.
        "whitening_gain": biag(**no_modules),
        "whitening_wpaa": biag(scm=False, wsa=False),
        "whitening_wpaa_wsa": biag(scm=False),
    }
    return dataclasses.replace(
        full,
        data=dataclasses.replace(full.data, validation=True),
        train=dataclasses.replace(full.train, epochs=12),
        methods={**full.methods, **variants},
    ).to_config()
