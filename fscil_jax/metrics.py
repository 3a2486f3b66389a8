"""Accuracies, in per cent. Every one lets all seen classes compete."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


class Accuracies(NamedTuple):
    """Before the first new class, all but the first two are NaN."""

    accuracy: Float[Array, "..."]  # On the test images of all seen classes.
    base: Float[Array, "..."]  # On those of base classes.
    novel: Float[Array, "..."]  # On those of the other seen classes.
    harmonic: Float[Array, "..."]  # 2 base novel / (base + novel), and 0 if both are 0.
    newest: Float[Array, "..."]  # On those of the latest session's classes.


def accuracies(
    predictions: Int[Array, " n"],
    labels: Int[Array, " n"],
    base_classes: int,
    seen: Array | int,
    ways: int,
) -> Accuracies:
    """Returns one session's accuracies. Images whose label is `seen` or more are left out."""

    def on(images: Array) -> Array:
        return 100 * jnp.sum((predictions == labels) & images) / jnp.sum(images)

    base = on(labels < base_classes)
    novel = on((labels >= base_classes) & (labels < seen))
    harmonic = 2 * base * novel / jnp.maximum(base + novel, 1e-9)
    newest = on((labels >= jnp.maximum(base_classes, seen - ways)) & (labels < seen))
    return Accuracies(on(labels < seen), base, novel, harmonic, newest)


def confusion(predictions: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Returns how many images of each class (rows) went to each class (columns)."""
    pairs = np.asarray(labels, np.int64) * classes + np.asarray(predictions)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def commonest_confusions(counts: np.ndarray, most: int = 10) -> list[tuple[int, int, int]]:
    """Returns the true class, the predicted one and the count, for the commonest mistakes."""
    cells = [(int(a), int(b), int(counts[a, b])) for a, b in np.argwhere(counts) if a != b]
    return sorted(cells, key=lambda cell: -cell[2])[:most]
