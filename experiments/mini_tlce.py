"""TLCE's recipe for miniImageNet, for a GPU or TPU.

python launch.py --config=experiments/mini_tlce.py

The paper gives both data sets the same settings; cifar_tlce.py says what is assumed.
"""

from ml_collections import ConfigDict

from fscil_experiments import cifar_tlce


def get_config() -> ConfigDict:
    config = cifar_tlce.get_config()
    config.data.name = "mini_imagenet"
    return config
