"""A small network trained from scratch on CIFAR-100: under half an hour on two cores.

python launch.py --config=experiments/cifar_cpu.py

Half of the training images are rotated, and each rotation is a class of its own. A projection
stands between the network and its classifier. The features before it suit new classes better, so
only the methods that use the classifier's weights read those after it. All features are averaged
over six crops of an image, which is test-time augmentation.
"""

from ml_collections import ConfigDict

from fscil_jax.config import Experiment
from fscil_jax.data.protocol import DataSettings
from fscil_jax.methods import BiAG, Calibrated, Imprint, LiteralBiAG, Prototype, Teen
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.training.supervised import Recipe


def get_config() -> ConfigDict:
    return Experiment(
        data=DataSettings(name="cifar100"),
        encoders={"main": EncoderSettings(network="small", projection=512, head="cosine")},
        train=Recipe(
            epochs=44,
            schedule="one_cycle",
            learning_rate=0.2,
            nesterov=True,
            muon_rate=0.05,
            muon_decay=0.02,
            cutmix=0.0,
            turns=0.5,
        ),
        methods={
            "prototype": Prototype("backbone_crops"),
            "imprint": Imprint("last_crops"),
            "teen": Teen("backbone_crops"),
            "biag": BiAG(view="backbone_crops"),
            "biag_literal": LiteralBiAG(view="last_crops"),
            "calibrated": Calibrated("stack_crops", favour_new=1.25),
        },
        method="calibrated",
    ).to_config()
