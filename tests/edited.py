"""An experiment with one of everything that a researcher writes. Tests edit a copy of this file."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
import optax
import toy

from fscil_jax.algebra import unit
from fscil_jax.data.sources import SOURCES
from fscil_jax.methods import KINDS, Prototype
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.models.layers import Arithmetic
from fscil_jax.models.networks import NETWORKS, Network
from fscil_jax.training import RECIPES, Recipe, episodes


def source(data_dir):
    data = toy.load()
    return data._replace(images=data.images // 1)


class Dense(nn.Module):
    width: int = 16
    arithmetic: Arithmetic = Arithmetic()

    @property
    def layers(self):
        return {"last": self.width}

    @nn.compact
    def __call__(self, images, train=False):
        features = nn.tanh(nn.Dense(self.width)(images.reshape(len(images), -1)))
        return {"last": features if train else features + 0.0}


@dataclasses.dataclass(frozen=True)
class Smoothed(Recipe):
    def loss(self, outputs):
        smoothing = jnp.where(outputs.progress > 0.9, 0.1, 0.0)
        targets = optax.smooth_labels(outputs.targets, smoothing)
        return optax.softmax_cross_entropy(outputs.logits, targets).mean()


@dataclasses.dataclass(frozen=True)
class Shifted(Prototype):
    """Trains a centre, and subtracts it."""

    def fit(self, key, base, train):
        target = 0.5 * base.features.mean(0, keepdims=True)

        def loss(params, data, *keys):
            return jnp.square(params - data).sum()

        schedule = {"steps": 20, "episodes": 1, "learning_rate": 0.1}
        task = episodes.episodic_task(
            key, lambda _: jnp.zeros(target.shape), loss, target, **schedule
        )
        state = super().fit(key, base)
        return state._replace(shared={"centre": train(task)["params"]}, weights=+state.weights)

    def query(self, state, features):
        return unit(features - state.shared["centre"])


SOURCES["edited"], RECIPES["edited"], KINDS["edited"] = source, Smoothed, Shifted
NETWORKS["edited"] = Network(Dense(), toy.load().preprocessing)


def get_config():
    return dataclasses.replace(
        toy.EXPERIMENT,
        data=dataclasses.replace(toy.EXPERIMENT.data, name="edited"),
        encoders={"main": EncoderSettings("edited")},
        train=Smoothed(epochs=4, batch_size=16, learning_rate=0.05, flip=False),
        methods={"prototype": Prototype(), "shifted": Shifted()},
        method="shifted",
        draws=0,
    ).to_config()
