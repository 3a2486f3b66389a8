"""BiAG on CLIP's image encoder, for CIFAR-100 (its Table XI).

python launch.py --config=experiments/cifar_clip.py

The paper names no variant and does not say whether it is tuned. Assumed: OpenAI's ViT-B/16,
frozen, with its projection to 512. With no trained classifier, class means are the old weights.
"""

from ml_collections import ConfigDict

from fscil_experiments import cifar_biag


def get_config() -> ConfigDict:
    config = cifar_biag.get_config()
    config.encoders.main.update(network="clip_b16", stages=())
    return config
