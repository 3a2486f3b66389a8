"""An encoder's accuracy on held-out images while it trains, under the validation protocol."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fscil_jax.algebra import cosine
from fscil_jax.data.images import Images, Prepared
from fscil_jax.data.protocol import Part, Protocol
from fscil_jax.embedding import Embedder
from fscil_jax.hardware import Hardware, exact_products
from fscil_jax.methods import table
from fscil_jax.models.encoder import Frozen
from fscil_jax.trainer import Row, Watch
from fscil_jax.training.task import Task

_IMAGES, _TIMES = 2000, 50  # The most that are scored at a time, and about the most times.
_TRAINED_PER_SCORED = 6  # Images. A pass takes a third of a step's time, so this costs about 5%.
_PER_MEAN = 20  # Training images in a class's mean.


def watcher(
    encoder: Frozen,
    task: Task,
    images: Images,
    split: Protocol,
    hardware: Hardware,
    has_classifier: bool,
) -> Watch:
    """Returns a function that now and then scores the base classes' held-out images.

    It uses the encoder's classifier or, for a recipe that trains none, class means.
    """
    module, classes = encoder.with_views(["last"]).module, split.base_classes
    embedder, preprocessing = Embedder(module, hardware), module.preprocessing
    held_out = _first_of_each(split.test, classes, max(1, _IMAGES // classes))
    known = _first_of_each(split.base, classes, _PER_MEAN)
    scored = len(held_out.rows) + (0 if has_classifier else len(known.rows))
    every = max(task.steps / _TIMES, _TRAINED_PER_SCORED * scored / (task.images_per_step or 128))

    def watch(variables: dict[str, Any], before: int, done: int) -> Row:
        def features(part: Part) -> jax.Array:
            prepared = Prepared(images, part.rows, preprocessing, preprocessing.size)
            return jnp.asarray(embedder(variables, prepared)["last"])

        if before // every == done // every and done < task.steps:
            return {}
        if has_classifier:
            weights = jnp.asarray(jax.device_get(variables["params"]["classifier"]))
        else:
            weights = table.summarise(features(known), jnp.asarray(known.labels), classes)["total"]
        queries = features(held_out)
        with exact_products():
            scores = (module.logits if has_classifier else cosine)(queries, weights)
        return {"held_out_accuracy": 100 * float(np.mean(scores.argmax(-1) == held_out.labels))}

    return watch


def _first_of_each(part: Part, classes: int, most: int) -> Part:
    position = np.arange(len(part.labels)) - np.searchsorted(part.labels, part.labels)
    kept = (part.labels < classes) & (position < most)
    return Part(part.rows[kept], part.labels[kept])
