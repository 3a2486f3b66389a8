"""The base session: cross-entropy on the base classes (BiAG's Equation 1, TLCE's 2 and 9)."""

import dataclasses
import functools

import jax
import numpy as np
import optax
from jaxtyping import Array, PyTree

from fscil_jax.errors import require_range
from fscil_jax.models.encoder import Encoder, Variables
from fscil_jax.training.augment import cutmix, turn
from fscil_jax.training.descent import Batch, Descent, encoder_task
from fscil_jax.training.task import Source, Task


@dataclasses.dataclass(frozen=True)
class Recipe(Descent):
    """Settings under `config.train`. The defaults are BiAG's for CIFAR-100."""

    epochs: int = 200
    cutmix: float = 0.5  # The share of batches that CutMix changes.
    # The share of images that are turned, and count as another class.
    turns: float = dataclasses.field(default=0.0, metadata={"opt_in": True})

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "epochs", low=1)
        require_range(self, "cutmix", "turns", low=0, high=1)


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
    images: Source,
    labels: np.ndarray,
    start: Variables | None = None,
) -> Task:
    """Returns the task of training `encoder` on uint8 images, from `start` or from scratch."""
    batch_size = min(recipe.batch_size, len(images))

    def gradients(variables: Variables, batch: Batch) -> tuple[tuple[Array, PyTree], PyTree]:
        pixels, labels, classes, head = batch.images, batch.labels, encoder.classes, "__call__"
        if recipe.turns:
            pixels, turns = turn(jax.random.fold_in(batch.key, 1), pixels, recipe.turns)
            labels, classes, head = labels + turns * classes, 4 * classes, "turned_logits"
        mixed, targets = cutmix(batch.key, pixels, jax.nn.one_hot(labels, classes), recipe.cutmix)

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            logits, statistics = encoder.apply(
                {**variables, "params": params}, mixed, True, method=head, mutable="batch_stats"
            )
            return optax.softmax_cross_entropy(logits, targets).mean(), statistics

        return jax.value_and_grad(loss, has_aux=True)(variables["params"])

    return encoder_task(
        *(encoder, recipe, seed, images, labels, start),
        gradients=gradients,
        rows_at=functools.partial(batch_rows, seed, len(images), batch_size),
        steps=recipe.epochs * (len(images) // batch_size),
        chunk=32,
    )
