"""Pseudo-incremental episodes: base classes that play the part of new ones."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, Key, PRNGKeyArray, PyTree

from fscil_jax.algebra import unit
from fscil_jax.hardware.sharding import sharded
from fscil_jax.training.task import Metrics, Task, TrainState, descend

# The loss of one episode, from parameters, data, a key that all episodes of the step share, and
# the episode's own key.
EpisodeLoss = Callable[[PyTree, PyTree, PRNGKeyArray, PRNGKeyArray], Array]


class ByClass(NamedTuple):
    """Features sorted by class, so that each class is a range of rows."""

    features: Float[Array, "n d"]
    starts: Int[Array, " c"]
    counts: Int[Array, " c"]


def by_class(features: Float[Array, "n d"], labels: Int[Array, " n"], classes: int) -> ByClass:
    """Returns the features in the form that `sample` reads."""
    counts = jnp.bincount(labels, length=classes)
    return ByClass(jnp.asarray(features)[jnp.argsort(labels)], counts.cumsum() - counts, counts)


def sample(
    key: PRNGKeyArray, images: ByClass, classes: Int[Array, " new"], count: int
) -> Float[Array, "new count d"]:
    """Returns `count` features of each class, with replacement, so that any class is big enough."""
    shares = jax.random.uniform(key, (len(classes), count))
    offsets = (shares * images.counts[classes, None]).astype(jnp.int32)
    return images.features[images.starts[classes, None] + offsets]


def pseudo_split(
    key: PRNGKeyArray, classes: int, ways: int
) -> tuple[Int[Array, " new"], Bool[Array, " c"]]:
    """Returns the pseudo-new classes and the mask of pseudo-old ones, of which one always remains.

    Old classes are masked, not gathered, so under `vmap` all episodes share the work on them.
    """
    _, new = jax.lax.top_k(jax.random.uniform(key, (classes,)), min(ways, classes - 1))
    return new, jnp.ones(classes, bool).at[new].set(False)


def analogical_loss(generated: Float[Array, "new d"], true: Float[Array, "new d"]) -> Array:
    """Returns BiAG's Equation 4: one minus the mean of each class's own cosine."""
    return 1 - jnp.sum(unit(generated) * unit(true), axis=-1).mean()


def step_keys(
    key: PRNGKeyArray, step: Array, episodes: int
) -> tuple[PRNGKeyArray, Key[Array, " episodes"]]:
    """Returns the key that a step's episodes share, and one key for each of them."""
    keys = jax.random.split(jax.random.fold_in(key, step + 1), episodes + 1)
    return keys[0], keys[1:]


def mean_loss(
    loss: EpisodeLoss,
    params: PyTree,
    data: PyTree,
    step_key: PRNGKeyArray,
    keys: Key[Array, " episodes"],
) -> Array:
    """Returns the mean loss of one episode per key."""
    return jax.vmap(loss, (None, None, None, 0))(params, data, step_key, sharded(keys)).mean()


def episodic_task(
    key: PRNGKeyArray,
    init: Callable[[PRNGKeyArray], PyTree],
    loss: EpisodeLoss,
    data: PyTree,
    *,
    steps: int,
    episodes: int,
    learning_rate: float,
) -> Task:
    """Returns the task of minimising `loss` with Adam, at a rate that decays to zero."""
    optimiser = optax.adam(optax.cosine_decay_schedule(learning_rate, steps))

    @jax.jit
    def start() -> TrainState:
        params = init(jax.random.fold_in(key, 0))
        return TrainState({"params": params}, optimiser.init(params))

    def step(state: TrainState, data: PyTree, number: Array) -> tuple[TrainState, Metrics]:
        keys = step_keys(key, number, episodes)
        params = state.variables["params"]
        value, gradients = jax.value_and_grad(mean_loss, 1)(loss, params, data, *keys)
        return descend(optimiser, state, gradients), {"loss": value}

    return Task(start, step, data, steps, chunk=50)
