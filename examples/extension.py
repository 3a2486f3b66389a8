"""A method, an encoder and a data source of your own. docs/extending.md explains them.

python launch.py --config=examples/extension.py
python examples/extension.py info --model=runs/extension/model
"""

import dataclasses
import pathlib
import sys

import flax.linen as nn
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict
from sklearn.datasets import load_digits

from fscil_jax import cli
from fscil_jax.algebra import unit
from fscil_jax.config import Experiment
from fscil_jax.data.dataset import Dataset
from fscil_jax.data.protocol import DataSettings
from fscil_jax.data.sources import SOURCES
from fscil_jax.methods import KINDS, Prototype, table
from fscil_jax.methods.method import Base, Method, Session
from fscil_jax.methods.table import State
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.models.layers import Arithmetic
from fscil_jax.models.networks import NETWORKS, Network
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.training.supervised import Recipe
from fscil_jax.training.task import Train, train_at_once


@dataclasses.dataclass(frozen=True)
class Centred(Method):
    """Class means, less a share of the base images' mean."""

    share: float = 1.0

    def fit(self, key: PRNGKeyArray, base: Base, train: Train = train_at_once) -> State:
        centre, statistics = self.share * base.features.mean(0, keepdims=True), base.statistics()
        return State({"centre": centre}, statistics, unit(table.prototypes(statistics) - centre))

    def generate(self, state: State, session: Session) -> Array:
        return self.query(state, session.prototypes)

    def query(self, state: State, features: Array) -> Array:
        return unit(features - state.shared["centre"])


KINDS["centred"] = Centred


class Perceptron(nn.Module):
    width: int
    arithmetic: Arithmetic = Arithmetic()

    @property
    def layers(self) -> dict[str, int]:
        return {"last": self.width}

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> dict[str, Array]:
        return {"last": nn.relu(nn.Dense(self.width)(images.reshape(len(images), -1)))}


NETWORKS["perceptron"] = Network(Perceptron(128), Preprocessing(8, 8))


def digits(data_dir: pathlib.Path) -> Dataset:
    """Returns the handwritten digits that scikit-learn ships (Alpaydin and Kaynak, UCI)."""
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels * 255 / 16).astype(np.uint8).reshape(-1, 8, 8, 1).repeat(3, -1)
    return Dataset(
        images, labels, is_test=np.arange(len(labels)) >= 1200, names=tuple("0123456789")
    )


SOURCES["digits"] = digits


def get_config() -> ConfigDict:
    return Experiment(
        data=DataSettings(name="digits", base_classes=6, ways=2),
        encoders={"main": EncoderSettings(network="perceptron")},
        train=Recipe(epochs=10, learning_rate=0.02, flip=False, crop_area=1.0, cutmix=0.0),
        methods={"prototype": Prototype(), "centred": Centred()},
        method="centred",
    ).to_config()


if __name__ == "__main__":  # Every `fscil` command, with the three additions known to it.
    sys.exit(cli.main())
