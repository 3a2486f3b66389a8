"""A loss, a further training stage and a method with its own scoring. See docs/extending.md.

python launch.py --config=examples/loss_and_method.py --config.train.margin=0.1
python examples/loss_and_method.py info --model=runs/loss_and_method/model
"""

import dataclasses
import sys
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

from fscil_experiments import quickstart
from fscil_jax import cli
from fscil_jax.algebra import cosine, unit
from fscil_jax.config import from_config
from fscil_jax.methods import KINDS, Prototype, table
from fscil_jax.methods.table import State
from fscil_jax.training import RECIPES
from fscil_jax.training.supervised import Outputs, Recipe


@dataclasses.dataclass(frozen=True)
class Margin(Recipe):
    """Cross-entropy in which an image's own class must lead the others by a margin."""

    margin: float = 0.2
    scale: float = 16.0

    def loss(self, outputs: Outputs) -> Array:
        cosines = cosine(outputs.features, outputs.weights)
        logits = self.scale * (cosines - self.margin * outputs.targets)
        return optax.softmax_cross_entropy(logits, outputs.targets).mean()


RECIPES["margin"] = Margin


@dataclasses.dataclass(frozen=True)
class Tuned(Prototype):
    """Scores by distance, and tunes all weights on each session's shots and the class means."""

    steps: int = 20
    learning_rate: float = 0.05

    def score(self, state: State, features: Array) -> Array:
        # Minus the squared distance |x - w|², without the term |x|², which is 1 for any image.
        scores = 2 * unit(features) @ state.weights.T - jnp.square(state.weights).sum(-1)[None]
        return table.masked(state, scores)

    def summarise(self, state: State, features: Array, labels: Array, classes: int) -> Any:
        return super().summarise(state, features, labels, classes), features, labels

    def add(self, state: State, rows: Array, statistics: Any) -> State:
        sums, shots, labels = statistics
        state = super().add(state, rows, sums)
        means = table.prototypes(state.statistics)

        def loss(weights: Array) -> Array:
            tuned = state._replace(weights=weights)
            on_shots = jax.nn.log_softmax(8 * self.score(tuned, shots))
            on_means = jax.nn.log_softmax(8 * self.score(tuned, means))
            own = on_shots[jnp.arange(len(shots)), jnp.asarray(rows)[labels]]
            return -own.mean() - on_means.diagonal().mean(where=state.seen)

        def step(_: Array, weights: Array) -> Array:
            return weights - self.learning_rate * jax.grad(loss)(weights)

        return state._replace(weights=jax.lax.fori_loop(0, self.steps, step, state.weights))


KINDS["tuned"] = Tuned


def get_config() -> ConfigDict:
    experiment = from_config(quickstart.get_config())
    margin = Margin(**dataclasses.asdict(experiment.train))
    polish = dataclasses.replace(margin, epochs=1, learning_rate=0.02, frozen=("network/stage1_*",))
    main = dataclasses.replace(experiment.encoders["main"], stages=("supervised", "polish"))
    return dataclasses.replace(
        experiment,
        train=margin,
        recipes={"polish": polish},
        encoders={"main": main},
        methods={"prototype": Prototype(), "tuned": Tuned()},
        method="tuned",
    ).to_config()


if __name__ == "__main__":  # Every `fscil` command, with these additions known to it.
    sys.exit(cli.main())
