"""cifar_cpu on the validation protocol, with variants of its methods.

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
    calibrated = functools.partial(dataclasses.replace, full.methods["calibrated_single"])
    no_modules = {"scm": False, "wsa": False, "wpaa": False}
    variants = {
        "gain": biag(whitening=0.0, **no_modules),
        "no_whitening": biag(whitening=0.0),
        "whitening": biag(steps=1, learning_rate=0.0),  # Every gate stays at zero.
        "whitening_gain": biag(**no_modules),
        "mirror": calibrated(view="stack_flip"),
        "corners": calibrated(view="stack_crops"),
        **{f"favour_{n}": calibrated(favour_new=n / 100) for n in (75, 125, 150, 175)},
    }
    return dataclasses.replace(
        full,
        data=dataclasses.replace(full.data, validation=True),
        methods={**full.methods, **variants},
    ).to_config()
