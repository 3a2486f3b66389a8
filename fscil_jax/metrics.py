"""Accuracies, in per cent. Every one lets all seen classes compete."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Accuracies(NamedTuple):
    """Before the first new class, `novel` and `harmonic` are NaN."""

    accuracy: Float[Array, "..."]  # On the test images of all seen classes.
    base: Float[Array, "..."]  # On those of base classes.
    novel: Float[Array, "..."]  # On those of the other seen classes.
    harmonic: Float[Array, "..."]  # 2 base novel / (base + novel), and 0 if both are 0.


def accuracies(
    predictions: Int[Array, " n"], labels: Int[Array, " n"], base_classes: int, seen: Array | int
) -> Accuracies:
    """Returns one session's accuracies. Images whose label is `seen` or more are left out."""

    def on(images: Array) -> Array:
        return 100 * jnp.sum((predictions == labels) & images) / jnp.sum(images)

    base = on(labels < base_classes)
    novel = on((labels >= base_classes) & (labels < seen))
    harmonic = 2 * base * novel / jnp.maximum(base + novel, 1e-9)
    return Accuracies(on(labels < seen), base, novel, harmonic)
