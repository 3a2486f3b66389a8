"""The base session: cross-entropy on the base classes (BiAG's Equation 1)."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from fscil_jax.errors import require, require_choice, require_range
from fscil_jax.models.encoder import Encoder, Variables
from fscil_jax.training.augment import cutmix, scale_and_flip
from fscil_jax.training.task import Metrics, Task, TrainState, descend


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Settings under `config.train`. The defaults are BiAG's for CIFAR-100."""

    epochs: int = 200
    batch_size: int = 128  # Global, and also batch normalisation's group.
    learning_rate: float = 0.1
    momentum: float = 0.9
    nesterov: bool = False
    weight_decay: float = 5e-4
    schedule: str = "step"  # Or "one_cycle": linearly up for a fifth of the steps, then down.
    milestones: tuple[float, ...] = (0.5, 0.75)  # Where "step" divides by 10, as shares of the run.
    crop_area: float = 0.6  # The smallest share of an image that a random crop keeps.
    flip: bool = True
    cutmix: float = 0.5  # The share of batches that CutMix changes.

    def __post_init__(self) -> None:
        require_range(self, "epochs", low=1)
        require_range(self, "batch_size", low=2)
        require_range(self, "learning_rate", "weight_decay", low=0)
        require_range(self, "momentum", "cutmix", low=0, high=1)
        require_range(self, "crop_area", low=0.01, high=1)
        require_choice("schedule", self.schedule, ("step", "one_cycle"))
        require(
            all(isinstance(share, float) and 0 < share < 1 for share in self.milestones),
            f"milestones must be shares of the run, between 0 and 1, not {self.milestones}",
        )


def learning_rate(recipe: Recipe, steps: int, step: Any) -> Array:
    """Returns the rate at one of `steps` steps."""
    done = (step + 0.5) / steps
    if recipe.schedule == "one_cycle":
        return recipe.learning_rate * jnp.minimum(done / 0.2, (1 - done) / 0.8)
    return recipe.learning_rate * 0.1 ** jnp.sum(done >= jnp.array(recipe.milestones))


def batch_rows(seed: int, images: int, batch_size: int, steps: np.ndarray) -> np.ndarray:
    """Returns each step's image numbers. Every epoch is a new shuffle, cut into whole batches."""
    epochs, positions = np.divmod(steps, images // batch_size)
    orders = {e: np.random.default_rng((seed, e)).permutation(images) for e in set(epochs)}
    batches = [
        orders[e][p * batch_size :][:batch_size] for e, p in zip(epochs, positions, strict=True)
    ]
    return np.stack(batches).astype(np.int32)


def supervised_task(
    encoder: Encoder,
    recipe: Recipe,
    seed: int,
    images: np.ndarray,
    labels: np.ndarray,
    start: Variables | None = None,
) -> Task:
    """Returns the task of training `encoder` on uint8 images, from `start` or from scratch."""
    batch_size = min(recipe.batch_size, len(images))
    steps = recipe.epochs * (len(images) // batch_size)
    init_key, augment_key = jax.random.split(jax.random.key(seed))
    optimiser = optax.chain(
        optax.add_decayed_weights(recipe.weight_decay),
        optax.sgd(
            functools.partial(learning_rate, recipe, steps), recipe.momentum, recipe.nesterov
        ),
    )

    def init() -> TrainState:
        variables = start or dict(encoder.init(init_key, jnp.zeros_like(images[:1])))
        return TrainState(variables, optimiser.init(variables["params"]))

    def augment(number: Array, batch: Array, labels: Array) -> tuple[Array, Array]:
        keys = jax.random.split(jax.random.fold_in(augment_key, number), batch_size + 1)
        size = encoder.preprocessing.size
        crop = functools.partial(scale_and_flip, size=size, area=recipe.crop_area, flip=recipe.flip)
        batch = jax.vmap(crop)(keys[1:], batch.astype(jnp.float32))
        return cutmix(keys[0], batch, jax.nn.one_hot(labels, encoder.classes), recipe.cutmix)

    def step(state: TrainState, data: PyTree, inputs: PyTree) -> tuple[TrainState, Metrics]:
        number, rows = inputs
        batch, targets = augment(number, *(array[rows] for array in data))

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            variables = {**state.variables, "params": params}
            logits, statistics = encoder.apply(variables, batch, train=True, mutable="batch_stats")
            return optax.softmax_cross_entropy(logits, targets).mean(), statistics

        params = state.variables["params"]
        (value, statistics), gradients = jax.value_and_grad(loss, has_aux=True)(params)
        state = state._replace(variables={"params": params, **statistics})
        return descend(optimiser, state, gradients), {"loss": value}

    def inputs(numbers: np.ndarray) -> PyTree:
        return numbers, batch_rows(seed, len(images), batch_size, numbers)

    return Task(init, step, (images, labels), steps, chunk=32, inputs=inputs)
