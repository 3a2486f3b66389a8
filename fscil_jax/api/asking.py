"""Questions to a model. None of them changes it."""

import collections
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from fscil_jax import hardware
from fscil_jax.algebra import cosine
from fscil_jax.api import attention, features, inputs
from fscil_jax.api.inputs import Inputs, Labelled
from fscil_jax.api.learning import row_of
from fscil_jax.errors import require
from fscil_jax.methods import method_to_dict, table
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.model import Model, require_model
from fscil_jax.storage import pretrained

_AT_ONCE = 64  # Images that are scored together.


class Scored(NamedTuple):
    label: str
    score: float


class Prediction(NamedTuple):
    """The answer for one image."""

    path: str | None  # If it came from a file.
    label: str | None  # None if the best score is below the threshold.
    score: float  # The best class's. It is not a probability.
    top: tuple[Scored, ...]
    error: str | None = None  # Why it could not be read; the score is then NaN.


class ClassAccuracy(NamedTuple):
    label: str
    images: int
    accuracy: float


class Confusion(NamedTuple):
    label: str
    predicted: str
    images: int


class Evaluation(NamedTuple):
    """Accuracies are per cent, with all of the model's classes competing."""

    accuracy: float
    images: int
    classes: tuple[ClassAccuracy, ...]
    confusions: tuple[Confusion, ...]  # The ten commonest.
    unknown: tuple[str, ...]  # Classes that the model lacks, whose images were left out.


class Explanation(NamedTuple):
    """The classes that one is related to, by "attention" or by the "cosine" of their weights."""

    label: str
    measure: str
    related: tuple[Scored, ...]


def embed(model: Model, images: Inputs) -> np.ndarray:
    """Returns one feature vector per image, which every function takes in place of that image."""
    items = inputs.listed(images, inputs.taken_by(model))
    require(items, "there are no images")
    return np.concatenate(jax.tree.leaves(features.for_model(model, items).features), axis=1)


def predict(
    model: Model,
    images: Inputs,
    top: int = 1,
    threshold: float | None = None,
    keep_going: bool = False,
) -> list[Prediction]:
    """Returns one answer per image, in order. Each image is classified alone.

    An unreadable image raises; with `keep_going`, its answer holds the error instead.
    """
    require(top >= 1, f"top must be at least 1, not {top}")
    require(not math.isnan(threshold or 0), "the threshold must be a number")
    items = inputs.listed(images, inputs.taken_by(model))
    if not items:
        return []
    embedded, answers = features.for_model(model, items, keep_going), []
    ranked = _ranked(model, embedded.features, min(top, len(model.classes)))
    for i, (item, scores, rows) in enumerate(zip(items, *ranked, strict=True)):
        path = item if isinstance(item, str) else None
        if i in embedded.errors:
            answers.append(Prediction(path, None, math.nan, (), embedded.errors[i]))
            continue
        best = tuple(map(Scored, (model.names[row] for row in rows), scores.tolist()))
        is_named = threshold is None or best[0].score >= threshold
        answers.append(Prediction(path, best[0].label if is_named else None, best[0].score, best))
    return answers


def evaluate(model: Model, classes: Labelled) -> Evaluation:
    """Returns how well the model names the images of those `classes` that it has."""
    takes, known = inputs.taken_by(model), set(model.classes)
    given = inputs.examples(classes, takes, known)
    unknown = tuple(name for name in given.names if name not in known)
    require(
        len(unknown) < len(given.names),
        f"the model has none of these classes, such as {given.names[0]!r}",
    )
    kept = [i for i, label in enumerate(given.labels) if given.names[label] in known]
    _, rows = _ranked(
        model, features.for_model(model, [given.items[i] for i in kept]).features, top=1
    )
    truths = [given.names[label] for label in given.labels[kept]]
    pairs = collections.Counter(zip(truths, (model.names[row] for row in rows[:, 0]), strict=True))
    counts = collections.Counter(truths)
    mistakes = [Confusion(*pair, n) for pair, n in pairs.most_common() if pair[0] != pair[1]]
    return Evaluation(
        accuracy=100 * sum(pairs[name, name] for name in counts) / len(kept),
        images=len(kept),
        classes=tuple(ClassAccuracy(c, n, 100 * pairs[c, c] / n) for c, n in counts.items()),
        confusions=tuple(mistakes[:10]),
        unknown=unknown,
    )


def explain(model: Model, name: str, top: int = 5) -> Explanation:
    """Returns the older classes that the method attends to for this one, or else the nearest."""
    row, weights = row_of(model, name), model.state.weights
    require(top >= 1, f"top must be at least 1, not {top}")
    measure, shares = "attention", attention.of(model, row)
    if shares is None:
        with hardware.exact_products():
            cosines = cosine(weights[row][None], weights[: len(model.names)])[0]
        measure, shares = "cosine", tuple(enumerate(cosines.tolist()))
    related = [Scored(model.names[i], x) for i, x in shares if i != row and model.names[i]]
    related.sort(key=lambda scored: -scored.score)
    return Explanation(model.names[row], measure, tuple(related[:top]))


def describe(model: Model) -> dict[str, Any]:
    """Returns the model's encoders, method and classes, as JSON values."""
    require_model(model)
    classes = zip(model.names, model.image_hashes, model.arrivals, strict=True)
    return {
        "format": model.format,
        "encoders": {name: pretrained.describe(e.module) for name, e in model.encoders.items()},
        "method": method_to_dict(model.method),
        "classes": [{"label": n, "images": len(h), "session": s} for n, h, s in classes if n],
    }


def _ranked(model: Model, views: PyTree, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each image's best scores and their rows."""
    count, parts = len(jax.tree.leaves(views)[0]), []
    with hardware.exact_products():
        for start in range(0, count, _AT_ONCE):
            rows = np.arange(start, start + _AT_ONCE) % count
            block = jax.tree.map(lambda view, rows=rows: view[rows], views)
            parts.append(jax.device_get(_best(model.method, top, model.state, block)))
    scores, best = (np.concatenate(column)[:count] for column in zip(*parts, strict=True))
    require(not np.isnan(scores).any(), f"some of {type(model.method).__name__}'s scores are NaN")
    return scores, best


@jax.jit(static_argnums=(0, 1))
def _best(method: Method, top: int, state: State, views: PyTree) -> tuple[Array, Array]:
    scores = table.masked(state, method.score(state, views))
    best, rows = jax.lax.top_k(scores, top)
    return jnp.where(jnp.isnan(scores).any(-1, keepdims=True), jnp.nan, best), rows
