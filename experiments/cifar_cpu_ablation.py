"""cifar_cpu on the validation protocol, with variants of its methods: 13 minutes on two cores.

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
    calibrated = functools.partial(dataclasses.replace, full.methods["calibrated"], favour_new=1.0)
    no_modules = {"scm": False, "wsa": False, "wpaa": False}
    variants = {
        "gain": biag(whitening=0.0, **no_modules),
        "no_whitening": biag(whitening=0.0),
        "whitening": biag(steps=1, learning_rate=0.0),  # Every gate stays at zero.
        "whitening_gain": biag(**no_modules),
        "one_copy": calibrated(view="stack"),
        "two_copies": calibrated(view="stack_flip"),
        **{f"favour_{n}": calibrated(favour_new=n / 100) for n in (75, 100, 125, 150, 175)},
    }
    return dataclasses.replace(
        full,
        data=dataclasses.replace(full.data, validation=True),
        methods={**full.methods, **variants},
    ).to_config()
