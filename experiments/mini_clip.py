"""BiAG on CLIP's image encoder, for miniImageNet (its Table XI).

python launch.py --config=experiments/mini_clip.py

cifar_clip.py says what is assumed.
"""

from ml_collections import ConfigDict

from fscil_experiments import cifar_clip


def get_config() -> ConfigDict:
    config = cifar_clip.get_config()
    config.data.name = "mini_imagenet"
    return config
