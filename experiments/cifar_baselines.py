"""Every method on one frozen ViT-B/16 (ImageNet-21k), the same features and the same draws.

python launch.py --config=experiments/cifar_baselines.py

All but `calibrated_stack` read the class token. The two caps bound the time on a CPU; on an
accelerator, lift them with --config.data.base_images=0 --config.data.pool=0.
"""

from ml_collections import ConfigDict

from fscil_jax.config import Experiment
from fscil_jax.data.protocol import DataSettings
from fscil_jax.methods import BiAG, Calibrated, FeCAM, Imprint, LiteralBiAG, Prototype, RanPAC, Teen
from fscil_jax.models.encoder import EncoderSettings


def get_config() -> ConfigDict:
    return Experiment(
        data=DataSettings(name="cifar100", base_images=120, pool=30),
        encoders={"main": EncoderSettings(network="vit_b16_in21k", stages=())},
        methods={
            "prototype": Prototype(),
            "imprint": Imprint(),
            "teen": Teen(shift=0.3),
            "fecam": FeCAM(),
            "ranpac": RanPAC(),
            "biag": BiAG(),
            "biag_literal": LiteralBiAG(),
            "calibrated": Calibrated("last"),
            "calibrated_stack": Calibrated("stack"),
        },
        method="calibrated",
    ).to_config()
