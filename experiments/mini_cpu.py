"""The recipe of cifar_cpu.py on miniImageNet, at twice its cost.

python launch.py --config=experiments/mini_cpu.py

Images are shrunk from 84 to 64 px to bound the time. The network was chosen by short runs on
miniImageNet's validation protocol. The other settings were not tuned there.
"""

from ml_collections import ConfigDict

from fscil_experiments import cifar_cpu


def get_config() -> ConfigDict:
    config = cifar_cpu.get_config()
    config.data.update(name="mini_imagenet", pool=100)
    config.encoders.main.update(network="small_64", size=64)
    config.train.epochs = 25
    return config
