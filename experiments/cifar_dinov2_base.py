"""A frozen DINOv2-base on CIFAR-100, with the caps of cifar_dinov2.py.

python launch.py --config=experiments/cifar_dinov2_base.py
"""

from ml_collections import ConfigDict

from fscil_experiments import cifar_dinov2


def get_config() -> ConfigDict:
    config = cifar_dinov2.get_config()
    config.encoders.main.network = "dinov2_base"
    return config
