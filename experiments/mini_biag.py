"""BiAG's recipe for miniImageNet (its Section IV-B), for a GPU or TPU.

python launch.py --config=experiments/mini_biag.py

Assumed: the ResNet-12 has widths 64, 160, 320 and 640, and augmentation is as in cifar_biag.py.
"""

from ml_collections import ConfigDict

from fscil_experiments import cifar_biag


def get_config() -> ConfigDict:
    config = cifar_biag.get_config()
    config.data.name = "mini_imagenet"
    config.encoders.main.network = "resnet12"
    return config
