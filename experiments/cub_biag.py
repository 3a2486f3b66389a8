"""BiAG's recipe for CUB-200 (its Section IV-B), for a GPU or TPU.

python launch.py --config=experiments/cub_biag.py

Assumed: the ResNet-18 starts from ImageNet's weights, as in the papers that BiAG compares with,
and augmentation is as in cifar_biag.py.
"""

from ml_collections import ConfigDict

from fscil_experiments import cifar_biag


def get_config() -> ConfigDict:
    config = cifar_biag.get_config()
    config.data.update(name="cub200", base_classes=100, ways=10)
    config.encoders.main.network = "resnet18_imagenet"
    config.train.update(learning_rate=0.02, batch_size=64)
    return config
