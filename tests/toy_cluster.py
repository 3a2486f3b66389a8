"""The toy experiment with all three kinds of training. No batch divides by four devices."""

import dataclasses

import toy

from fscil_jax.methods import BiAG, Prototype
from fscil_jax.training.meta import MetaRecipe

MAIN = toy.EXPERIMENT.encoders["main"]


def get_config():
    return dataclasses.replace(
        toy.EXPERIMENT,
        encoders={"main": dataclasses.replace(MAIN, stages=("supervised", "meta"))},
        train=dataclasses.replace(toy.EXPERIMENT.train, epochs=1, batch_size=25),  # Five steps.
        meta=MetaRecipe(episodes=5, ways=5, shots=2, queries=4, batch_size=10),
        methods={"prototype": Prototype(), "biag": BiAG(depth=1, steps=5, episodes=6)},
        precision="float32",
    ).to_config()
