"""Questions to a model. None of them changes it."""

import collections
import itertools
import math
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from fscil_jax import hardware, progress
from fscil_jax.api import albums, attention, features, inputs
from fscil_jax.api.inputs import Inputs, Labelled
from fscil_jax.api.learning import row_of
from fscil_jax.errors import UserError, require
from fscil_jax.methods import method_to_dict, table
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.model import Model, require_model
from fscil_jax.paths import PathLike
from fscil_jax.report import gallery, photo_pages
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
    probability: float | None = None  # That the best class is right, if the model can tell.


class ClassAccuracy(NamedTuple):
    label: str
    images: int
    accuracy: float


class Confusion(NamedTuple):
    label: str
    predicted: str
    images: int


class Mistake(NamedTuple):
    path: str | None  # If it came from a file.
    label: str
    predicted: str


class Evaluation(NamedTuple):
    """Accuracies are per cent, with all of the model's classes competing."""

    accuracy: float
    images: int
    classes: tuple[ClassAccuracy, ...]
    confusions: tuple[Confusion, ...]  # The ten commonest.
    unknown: tuple[str, ...]  # Classes that the model lacks, whose images were left out.
    mistakes: tuple[Mistake, ...]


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
    reject: float | None = None,
) -> list[Prediction]:
    """Returns one answer per image, in order. Each image is classified alone.

    An unreadable image raises; with `keep_going`, its answer holds the error instead. `reject`
    sets the threshold so that about that share of the known classes' photos fall below it.
    """
    require(top >= 1, f"top must be at least 1, not {top}")
    require(not math.isnan(threshold or 0), "the threshold must be a number")
    if reject is not None:
        require(threshold is None, "give reject or threshold, not both")
        threshold = level(model, reject)
    items = inputs.listed(images, inputs.taken_by(model))
    if not items:
        return []
    embedded, answers = features.for_model(model, items, keep_going), []
    ranked = _ranked(model, embedded.features, min(top, len(model.classes)))
    for i, (item, scores, rows, probability) in enumerate(zip(items, *ranked, strict=True)):
        path = item if isinstance(item, str) else None
        if i in embedded.errors:
            answers.append(Prediction(path, None, math.nan, (), embedded.errors[i]))
            continue
        best = tuple(map(Scored, (model.names[row] for row in rows), scores.tolist()))
        is_named = threshold is None or best[0].score >= threshold
        label, sure = best[0].label if is_named else None, model.confidence and float(probability)
        answers.append(Prediction(path, label, best[0].score, best, None, sure))
    return answers


def level(model: Model, share: float) -> float:
    """Returns the score that about this share of the known classes' photos stay below."""
    is_share = isinstance(share, numbers.Real) and 0 < share < 1
    require(is_share, f"reject is a share between 0 and 1, such as 0.05, not {share!r}")
    albums.of(model, "choose a level to reject at")
    if model.confidence is None:
        raise UserError(f"cannot reject: {albums.TOO_FEW}")
    count = len(model.confidence.levels)
    require(
        share * (count + 1) >= 1,
        f"{count} held-out photos are too few to find a level for {share}; "
        f"the least is {math.ceil(1e4 / (count + 1)) / 1e4}",
    )
    return model.confidence.level(share)


def evaluate(model: Model, classes: Labelled, report: PathLike | None = None) -> Evaluation:
    """Returns how well the model names the images of those `classes` that it has.

    `report` is an HTML file to write, which shows the mistakes.
    """
    page = gallery.vacant(report) if report is not None else None
    takes, known = inputs.taken_by(model), set(model.classes)
    given = inputs.examples(classes, takes, known)
    unknown = tuple(name for name in given.names if name not in known)
    require(
        len(unknown) < len(given.names),
        f"the model has none of these classes, such as {given.names[0]!r}",
    )
    kept = [i for i, label in enumerate(given.labels) if given.names[label] in known]
    items = [given.items[i] for i in kept]
    embedded = features.for_model(model, items)
    if seen := sum(map({*itertools.chain(*model.image_hashes)}.__contains__, embedded.hashes)):
        progress.log.warning("the model learned from %d of these images, which flatters it", seen)
    truths = [given.names[label] for label in given.labels[kept]]
    answers = [model.names[row] for row in _ranked(model, embedded.features, top=1)[1][:, 0]]
    pairs, counts = (
        collections.Counter(zip(truths, answers, strict=True)),
        collections.Counter(truths),
    )
    wrong = [row for row in zip(items, truths, answers, strict=True) if row[1] != row[2]]
    result = Evaluation(
        accuracy=100 * (len(kept) - len(wrong)) / len(kept),
        images=len(kept),
        classes=tuple(ClassAccuracy(c, n, 100 * pairs[c, c] / n) for c, n in counts.items()),
        confusions=tuple(Confusion(a, b, n) for (a, b), n in pairs.most_common() if a != b)[:10],
        unknown=unknown,
        mistakes=tuple(Mistake(x if isinstance(x, str) else None, a, b) for x, a, b in wrong),
    )
    if page:
        gallery.write(page, photo_pages.evaluation(result, [item for item, *_ in wrong]))
    return result


def explain(model: Model, name: str, top: int = 5) -> Explanation:
    """Returns the older classes that the method attends to for this one, or else the nearest."""
    row, weights = row_of(model, name), model.state.weights
    require(top >= 1, f"top must be at least 1, not {top}")
    measure, shares = "attention", attention.of(model, row)
    if shares is None:
        rows = np.asarray(weights)[: len(model.names)]  # JAX would compile for each model's size.
        lengths = np.maximum(np.linalg.norm(rows, axis=1), 1e-6)
        cosines = rows @ rows[row] / (lengths * lengths[row])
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
        "encoders": {
            name: pretrained.describe(encoder.module) | {"int8": encoder.module.int8}
            for name, encoder in model.encoders.items()
        },
        "method": method_to_dict(model.method),
        "keeps": "vectors" if model.album else "sums",
        "has_probabilities": model.confidence is not None,
        "history": [change.summary for change in model.album.history] if model.album else [],
        "classes": [{"label": n, "images": len(h), "session": s} for n, h, s in classes if n],
    }


def _ranked(model: Model, views: PyTree, top: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each image's best scores, their rows, and the probability of the first."""
    count, parts = len(jax.tree.leaves(views)[0]), []
    sharpness = model.confidence.sharpness if model.confidence else 1.0
    with hardware.exact_products():
        for start in range(0, count, _AT_ONCE):
            rows = np.arange(start, start + _AT_ONCE) % count
            block = jax.tree.map(lambda view, rows=rows: view[rows], views)
            parts.append(jax.device_get(_best(model.method, top, model.state, block, sharpness)))
    scores, best, sure = (np.concatenate(column)[:count] for column in zip(*parts, strict=True))
    require(not np.isnan(scores).any(), f"some of {type(model.method).__name__}'s scores are NaN")
    return scores, best, sure


@jax.jit(static_argnums=(0, 1))
def _best(
    method: Method, top: int, state: State, views: PyTree, sharpness: float
) -> tuple[Array, Array, Array]:
    scores = table.masked(state, method.score(state, views))
    best, rows = jax.lax.top_k(scores, top)
    best = jnp.where(jnp.isnan(scores).any(-1, keepdims=True), jnp.nan, best)
    return best, rows, jax.nn.softmax(sharpness * scores).max(-1)
