"""A small network trained from scratch on CIFAR-100, for a laptop.

python launch.py --config=experiments/cifar_cpu.py

Two shifted crops of each image teach each other. Some images are rotated, and each rotation is a
class of its own. A projection stands between the network and its classifier. The features before
it suit new classes better, so only the methods that use the classifier read those after it.
Every method passes an image once, apart from `calibrated`, which averages six passes.
"""

from ml_collections import ConfigDict

from fscil_jax.config import Experiment
from fscil_jax.data.protocol import DataSettings
from fscil_jax.methods import BiAG, Calibrated, Imprint, PaperBiAG, Prototype, Teen
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.training import Agreement


def get_config() -> ConfigDict:
    return Experiment(
        data=DataSettings(name="cifar100"),
        encoders={"main": EncoderSettings(network="small", projection=512, head="cosine")},
        train=Agreement(
            epochs=26,
            batch_size=256,
            schedule="one_cycle",
            learning_rate=0.2,
            nesterov=True,
            muon_rate=0.05,
            muon_decay=0.1,
            padding=4,
            turns=0.4,
            agreement=0.7,
        ),
        methods={
            "prototype": Prototype("backbone"),
            "imprint": Imprint("last"),
            "teen": Teen("backbone"),
            "biag_paper": PaperBiAG(view="last"),
            "biag": BiAG(view="backbone"),
            "calibrated_single": Calibrated("stack"),
            "calibrated": Calibrated("stack_shifts"),
        },
        method="calibrated",
    ).to_config()
