"""Cross-entropy, CLOSER and ALICE on a tiny network: a short run on the validation protocol.

fscil sweep --config=cifar_losses --config.seed=1,2,3

Each row is class means on an encoder of its own, and `prototype` is plain cross-entropy. The two
losses pass two crops of each image, so `twice_as_long` is cross-entropy at their cost. The
settings were chosen for runs this short, on seed 0.
"""

import dataclasses

from ml_collections import ConfigDict

from fscil_jax.config import Experiment
from fscil_jax.data.protocol import DataSettings
from fscil_jax.methods import Prototype
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.training import Alice, Closer, Recipe


def get_config() -> ConfigDict:
    plain = Recipe(
        epochs=6,
        schedule="one_cycle",
        learning_rate=0.2,
        nesterov=True,
        muon_rate=0.05,
        muon_decay=0.02,
        cutmix=0.0,
    )
    recipes = {
        "twice_as_long": dataclasses.replace(plain, epochs=12),
        "closer": Closer(**dataclasses.asdict(plain), scale=16.0),
        "alice": Alice(**dataclasses.asdict(plain), scale=8.0, blends=0.0, projector=512),
    }
    main = EncoderSettings(network="tiny", head="cosine")
    return Experiment(
        data=DataSettings(name="cifar100", validation=True, pool=100),
        train=plain,
        recipes=recipes,
        encoders={"main": main} | {n: dataclasses.replace(main, stages=(n,)) for n in recipes},
        methods={"prototype": Prototype()} | {n: Prototype(f"{n}/last") for n in recipes},
        method="prototype",
    ).to_config()
