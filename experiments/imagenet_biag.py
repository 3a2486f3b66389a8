"""BiAG on ImageNet-1K (its Table V): 500 random base classes, then 50-way 10-shot sessions.

python launch.py --config=experiments/imagenet_biag.py

The paper gives neither its classes nor a recipe, so its figures are not comparable. Assumed: the
usual ResNet-18 recipe, from scratch at 224 px, with the crops and CutMix of cifar_biag.py.
"""

from ml_collections import ConfigDict

from fscil_experiments import cifar_biag


def get_config() -> ConfigDict:
    config = cifar_biag.get_config()
    config.data.update(name="imagenet", base_classes=500, ways=50, shots=10)
    config.data.update(shuffle_classes=True, pool=100)
    config.encoders.main.network = "resnet18_224"
    config.train.update(epochs=90, batch_size=256, weight_decay=1e-4, milestones=(1 / 3, 2 / 3))
    return config
