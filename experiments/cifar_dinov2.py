"""A frozen DINOv2-small on CIFAR-100. Nothing but the methods is trained.

python launch.py --config=experiments/cifar_dinov2.py

Whole images are enlarged to 224 px. The two caps bound the time on a CPU; on an accelerator,
lift them with --config.data.base_images=0 --config.data.pool=0. `calibrated` reads the class token
and the central patches, where CIFAR's objects are.
"""

from ml_collections import ConfigDict

from fscil_jax.config import Experiment
from fscil_jax.data.protocol import DataSettings
from fscil_jax.models.encoder import EncoderSettings


def get_config() -> ConfigDict:
    config = Experiment(
        data=DataSettings(name="cifar100", base_images=120, pool=30),
        encoders={"main": EncoderSettings(network="dinov2_small", resize=224, stages=())},
        method="calibrated",
    ).to_config()
    config.methods.calibrated.view = "last+centre"
    return config
