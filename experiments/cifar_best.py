"""The recipe of cifar_cpu.py on a network of ResNet-18's size, for a GPU or TPU.

python launch.py --config=experiments/cifar_best.py

Its 200 epochs are the budget of BiAG's paper; they were not tuned.
"""

from ml_collections import ConfigDict

from fscil_experiments import cifar_cpu


def get_config() -> ConfigDict:
    config = cifar_cpu.get_config()
    config.encoders.main.network = "wide"
    config.train.epochs = 200
    return config
