"""The pipeline's steps inside a run's cache.

A stage is found by a hash of its settings, its images, the stage before it, and what its code
computes. `fit` and the sessions are cheap, and always run.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from fscil_jax import hardware, methods, pipeline, progress, sessions
from fscil_jax.config import Experiment
from fscil_jax.data.images import Prepared
from fscil_jax.embedding import Embedder, Views
from fscil_jax.errors import printable, require
from fscil_jax.hardware import Hardware, hosts
from fscil_jax.hashing import fingerprint
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.metrics import Accuracies
from fscil_jax.models.encoder import Frozen, Variables
from fscil_jax.runner import checkpointing, held_out, programs
from fscil_jax.runner.cache import Cache, announce
from fscil_jax.runner.reading import Data
from fscil_jax.storage import checkpoints, initial, journal
from fscil_jax.training.task import Task, Train

_PARTS = ("base", "pool", "test")


class Keyed(NamedTuple):
    """An encoder, and what tells it from others in the cache. See `Cache.stage`."""

    encoder: Frozen
    key: str
    made_from: str = ""  # A hash of its variables, if a stage trained them.


Encoders = Mapping[str, Keyed]  # Without those that are files of features.
Embedded = dict[str, dict[str, Views]]  # By encoder, then by "base", "pool" or "test".


@dataclasses.dataclass(frozen=True)
class Run:
    """What every stage reads."""

    experiment: Experiment
    data: Data
    cache: Cache
    log: journal.Log = journal.discard
    may_train_encoders: bool = True

    @property
    def hardware(self) -> Hardware:
        return hardware.detect(self.experiment.precision)


def initial_encoder(experiment: Experiment, data: Data, name: str) -> Keyed:
    """Returns an encoder before its training stages."""
    settings, classes = experiment.encoders[name], data.split.names[: data.split.base_classes]
    arguments = settings, data.dataset.preprocessing, classes, experiment.seed_of(name), name
    encoder = initial.encoder(*arguments).with_views(experiment.views_of(name))
    if settings.weights:
        note = "with a new classifier" if settings.stages else "without a classifier"
        note = note if encoder.classifier_is_stale else "with its classifier"
        progress.log.info("%s: starting from %s, %s", name, printable(settings.weights), note)
    return Keyed(encoder, programs.of_function(lambda: initial.encoder(*arguments).variables))


def train_stage(run: Run, name: str, stage: str, before: Keyed) -> Keyed:
    """Returns an encoder after one more training stage."""
    experiment, data, label = run.experiment, run.data, f"{name}-{stage}"
    recipe, key = experiment.recipe(stage), before.key

    def step(variables: Variables, train: Train, machine: Hardware = programs.Plain()) -> Frozen:  # noqa: B008
        encoder, seed = before.encoder._replace(variables=variables), experiment.seed_of(name)
        images, base = data.dataset.images, data.split.base
        return pipeline.train_encoder(encoder, recipe, seed, images, base, machine, train)

    def train(task: Task) -> Variables:
        nonlocal key
        program = programs.of_training(step, before.encoder.variables) or programs.of_task(task)
        settings = recipe, before.encoder.module.preprocessing, experiment.precision
        key = fingerprint(key, settings, data.base_sha256, program)
        folder = run.cache.stage(stage, key, made_from=before.made_from)
        require(
            run.may_train_encoders or checkpointing.is_finished(task, folder),
            f"the run's {label} is gone, or its code or JAX has changed since; run it again",
        )
        watch = None
        if experiment.data.validation:  # Otherwise the split's test images are the real ones.
            where = data.dataset.images, data.split, run.hardware
            watch = held_out.watcher(before.encoder, task, *where, recipe.trains_classifier)
        return checkpointing.train(task, folder, label, run.hardware, run.log, watch)

    encoder = step(before.encoder.variables, train, run.hardware)
    return Keyed(encoder, key, made_from=fingerprint(encoder.variables))


def train_encoder(run: Run, name: str, encoder: Keyed) -> Keyed:
    """Returns an initial encoder after all its training stages."""
    for stage in run.experiment.encoders[name].stages:
        encoder = train_stage(run, name, stage, encoder)
    return encoder


def embed(
    run: Run,
    name: str,
    keyed: Keyed,
    parts: tuple[str, ...] = _PARTS,
    alter: Callable[[np.ndarray, int], np.ndarray] | None = None,
) -> dict[str, Views]:
    """Returns the views of the base images, the new classes' pool and the test images.

    `alter` changes each image first.
    """
    encoder, data = keyed.encoder, run.data
    embedder, preprocessing = Embedder(encoder.module, run.hardware), encoder.module.preprocessing

    def embed_part(part: str) -> Views:
        rows, label = getattr(data.split, part).rows, f"{name}-{part}-features"
        images = Prepared(data.dataset.images, rows, preprocessing, preprocessing.size, alter)
        settings = preprocessing, run.experiment.precision, pipeline.shard_length(images.side)
        inputs = keyed.key, settings, data.digests[rows], programs.of_embedding(encoder, images)
        folder = run.cache.stage(label, inputs, made_from=keyed.made_from)
        if hosts.is_first() and checkpoints.steps(folder):
            announce(label, "reusing", folder)

        def keep(start: int, compute: Callable[[], Views]) -> Views:
            return checkpoints.cached(folder / str(start), compute)

        return pipeline.embed(encoder, images, embedder, label, keep)

    return {part: embed_part(part) for part in parts}


def embed_all(run: Run, encoders: Encoders) -> Embedded:
    """Returns the features of the experiment's encoders, in its order."""

    def from_file(name: str) -> dict[str, Views]:
        by_row, views = run.data.supplied[name].by_row, run.experiment.views_of(name)
        rows = {part: getattr(run.data.split, part).rows for part in _PARTS}
        return {part: dict.fromkeys(views, by_row[rows[part]]) for part in _PARTS}

    names = run.experiment.encoders
    return {n: embed(run, n, encoders[n]) if n in encoders else from_file(n) for n in names}


def _sources_of(run: Run, method: Method, encoders: Encoders) -> list[tuple[str, list[str]]]:
    """Returns the views that a method reads, by their encoders' keys and not by their names."""
    keys = {name: keyed.key for name, keyed in encoders.items()}
    keys |= {name: supplied.sha256 for name, supplied in run.data.supplied.items()}
    return [
        (keys[n], views) for n, views in method.views_by_encoder(run.experiment.encoders).items()
    ]


def fit(run: Run, name: str, method: Method, encoders: Encoders, embedded: Embedded) -> State:
    """Returns the method's state after the base session. Only what it trains is stored."""
    split, features = run.data.split, read(method, embedded, "base")
    frozen = {name: encoders[name].encoder if name in encoders else None for name in embedded}
    base = pipeline.base_session(
        method, frozen, features, split.base.labels, split.ways, split.shots
    )
    values = base.features, base.classifier
    read_views = jax.tree.leaves(method.views)
    settings = {k: v for k, v in dataclasses.asdict(method).items() if v not in read_views}
    keys: list[Any] = _sources_of(run, method, encoders)

    def step(values: PyTree, train: Train) -> State:
        features, classifier = values
        given = base._replace(features=features, classifier=classifier)
        return pipeline.fit_method(method, given, run.experiment.seed, train)

    def train(task: Task) -> dict[str, Any]:
        program = programs.of_training(step, values) or programs.of_task(task)
        keys.append(fingerprint(settings, run.data.base_sha256, program))  # It may train again.
        stage = f"{methods.method_to_dict(method)['kind']}-training"
        folder = run.cache.stage(stage, keys, made_from=fingerprint(jax.device_get(values)))
        return checkpointing.train(task, folder, f"{name}-training", Hardware(), run.log)

    return step(values, train)


def sessions_key(run: Run, method: Method, encoders: Encoders, embedded: Embedded) -> str:
    """Returns a hash of all that a method's accuracies depend on, apart from the code."""
    experiment, sources = run.experiment, _sources_of(run, method, encoders)
    # An encoder's key leaves out how it embeds, such as its input's size. Its features show that.
    features, shots = read(method, embedded, "pool"), (experiment.seed, experiment.draws)
    settings = methods.method_to_dict(method), experiment.data, shots
    return fingerprint(settings, run.data.sha256, sources, features)


def evaluate(run: Run, method: Method, base: State, embedded: Embedded) -> tuple[State, Accuracies]:
    """Returns the last state with the split's own shots; the accuracies of those, then of draws."""
    experiment, split = run.experiment, run.data.split
    drawn = [split.drawn_shots(experiment.seed, draw) for draw in range(experiment.draws)]
    pool, test = (read(method, embedded, part) for part in ("pool", "test"))
    features = sessions.Features(pool, test, jnp.asarray(split.test.labels))
    # Compiled anew, since a notebook may have changed the method's code since the last run.
    run_draws = jax.jit(functools.partial(sessions.run_draws, method))
    with hardware.exact_products():
        state, accuracies = run_draws(base, features, np.stack([split.own_shots(), *drawn]))
    name = type(method).__name__
    require(state.seen.all(), f'{name}.add must raise statistics["count"] in the rows that it adds')
    require(not np.isnan(accuracies.accuracy).any(), f"some of {name}'s scores are NaN")
    return state, jax.device_get(accuracies)


def read(method: Method, embedded: Embedded, part: str) -> PyTree:
    """Returns one part's features, in the views that the method names."""
    return method.select({encoder: parts[part] for encoder, parts in embedded.items()})
