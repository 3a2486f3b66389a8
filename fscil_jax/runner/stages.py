"""The stages of a run. Each is stored under a hash of its inputs, and reused if it is there."""

import contextlib
import dataclasses
import pathlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from fscil_jax import __version__, embedding, hardware, progress, sessions, trainer
from fscil_jax.config import STAGES, Experiment
from fscil_jax.data import cache, images
from fscil_jax.data.dataset import Dataset
from fscil_jax.data.protocol import Protocol
from fscil_jax.hardware import hosts
from fscil_jax.methods import method_to_dict
from fscil_jax.methods.method import Base, Method
from fscil_jax.methods.table import State
from fscil_jax.metrics import Accuracies
from fscil_jax.models.encoder import Encoder, Frozen
from fscil_jax.paths import PathLike
from fscil_jax.storage import checkpoints, journal, pretrained, workdir
from fscil_jax.storage.workdir import Workdir, fingerprint
from fscil_jax.training.task import Task

Encoders = dict[str, Frozen]
Features = dict[str, dict[str, embedding.Views]]  # By encoder, then "base", "pool" or "test".
run_draws = jax.jit(sessions.run_draws, static_argnums=0)


class Data(NamedTuple):
    """An experiment's images, all of which were read once without error."""

    dataset: Dataset
    split: Protocol
    digests: np.ndarray  # By row of the data set. They may be zero outside the split.

    @property
    def sha256(self) -> str:
        """A hash of all that the run reads."""
        used = np.zeros_like(self.digests)
        used[self.split.rows] = self.digests[self.split.rows]
        return fingerprint(used, self.dataset.labels, self.dataset.names, self.split.sha256)


@dataclasses.dataclass(frozen=True)
class Run:
    """What every stage reads."""

    experiment: Experiment
    data: Data
    hardware: hardware.Hardware
    folder: Workdir
    log: journal.Log = journal.discard


def read_data(experiment: Experiment, data_dir: pathlib.Path) -> Data:
    """Returns the checked data. Each host decodes its share of the images."""
    dataset, split = experiment.prepare(data_dir)
    # The split's hash covers the images that a cap leaves out.
    rows = np.unique(np.concatenate([split.rows, *split.defining]))
    version = getattr(dataset.images, "version", "")
    name = f"pixels-{__version__}-{version}"
    digests = cache.load(name) if version else None
    digests = np.zeros((len(dataset.labels), 8), np.uint8) if digests is None else digests
    share = rows[jax.process_index() :: jax.process_count()]
    missing = share[~digests[share].any(1)]
    if len(missing) and isinstance(dataset.images, images.Files):
        progress.log.info("checking %d images", len(missing))
    digests[missing] = images.digests(dataset.images, missing)
    digests = hosts.gathered(digests).max(0)
    if version and len(missing):
        cache.save(name, digests)
    images.require_readable(dataset.images, np.sort(split.rows[~digests[split.rows].any(1)]))
    return Data(dataset, split, digests)


def fetch_weights(experiment: Experiment) -> None:
    """Makes sure of every pretrained network's file, before any encoder trains."""
    for settings in experiment.encoders.values():
        if settings.published:
            pretrained.locate(settings, settings.published)


@contextlib.contextmanager
def open_run(
    experiment: Experiment,
    data: Data,
    path: PathLike,
    recorded: dict[str, Any] | None = None,
) -> Iterator[Run]:
    """Yields the run, with its folder locked.

    A finished run opens under its `recorded` settings, which may lack those added since.
    """
    with workdir.claim(path, recorded or experiment.to_dict(), data.sha256) as folder:
        yield Run(experiment, data, hardware.detect(experiment.precision), folder)


def train_encoder(run: Run, name: str, stages: int | None = None) -> Frozen:
    """Returns the encoder after its training stages, or after the first `stages` of them."""
    experiment, (dataset, split, digests) = run.experiment, run.data
    settings = experiment.with_views(name)
    module = Encoder(settings, settings.preprocessing(dataset.preprocessing), split.base_classes)
    seed = (experiment.seed + settings.seed) % 2**31
    from_scratch = settings.stages and not settings.published
    variables = None if from_scratch else pretrained.initial_variables(module, seed)
    if not settings.stages:
        return Frozen(module, variables or {})

    # Neither its name nor its views are reasons to train an encoder again.
    inputs: list[Any] = [
        dataclasses.replace(settings, views=(), stages=(), weights=""),
        (module.preprocessing, seed, experiment.precision),
        fingerprint(digests[split.base.rows], split.base.labels, variables),
    ]
    side = module.preprocessing.resize
    prepared = images.Prepared(dataset.images, split.base.rows, module.preprocessing, side)
    source = prepared.kept(run.hardware.room_for_images())
    fast = module.clone(arithmetic=run.hardware.arithmetic)
    for stage in settings.stages[:stages]:
        make_task, recipe = STAGES[stage][0], getattr(experiment, STAGES[stage][1])
        inputs.append(recipe)
        task = make_task(fast, recipe, seed, source, split.base.labels, variables)
        folder = run.folder.stage(stage, inputs)
        variables = trainer.train(task, folder, f"{name}-{stage}", run.hardware, run.log)
    return Frozen(module, variables or {})


def embed(
    run: Run,
    name: str,
    encoder: Frozen,
    parts: tuple[str, ...] = ("base", "pool", "test"),
    alter: Callable[[np.ndarray, int], np.ndarray] | None = None,
) -> dict[str, embedding.Views]:
    """Returns the views of the base images, the new classes' pool and the test images.

    `alter` changes each image first. Its `__name__` identifies it in the stage's hash.
    """
    embedder = embedding.block_embedder(encoder, run.hardware)
    settings, preprocessing = encoder.module.settings, encoder.module.preprocessing
    inputs = fingerprint(
        (settings.network, settings.views, preprocessing, run.experiment.precision),
        (encoder.variables, alter and alter.__name__),
    )
    features, size = {}, preprocessing.size
    for part in parts:
        rows = getattr(run.data.split, part).rows
        source = images.Prepared(run.data.dataset.images, rows, preprocessing, size, alter)
        folder = run.folder.stage(f"{name}-{part}-features", inputs, run.data.digests[rows])
        shard = embedding.shard_length(size)
        features[part] = embedding.embed_stored(embedder, source, folder, shard)
    return features


def fit(run: Run, name: str, method: Method, encoders: Encoders, features: Features) -> State:
    """Returns the method's state after the base session, as Orbax reads it back."""
    experiment, split = run.experiment, run.data.split
    view = jax.tree.leaves(method.views)[0]
    base = Base(
        features=read(method, features, "base"),
        labels=jnp.asarray(split.base.labels),
        classes=split.base_classes,
        ways=split.ways,
        shots=split.shots,
        classifier=encoders[experiment.locate(view)[0]].classifier(view),
    )
    inputs = fingerprint(method, jax.device_get(base), experiment.seed)
    kind = method_to_dict(method)["kind"]

    def train(task: Task) -> dict[str, Any]:
        folder = run.folder.stage(f"{kind}-training", inputs)
        return trainer.train(task, folder, f"{name}-training", hardware.Hardware(), run.log)

    # Fitting is cheap once its training is stored, and it puts that training in the log again.
    with hardware.exact_products():
        state = method.fit(jax.random.key(experiment.seed), base, train)
    return State(**checkpoints.cached(run.folder.stage(f"{kind}-state", inputs), state._asdict))


def evaluate(run: Run, method: Method, base: State, features: Features) -> tuple[State, Accuracies]:
    """Returns the last state with the split's own shots; the accuracies of those, then of draws."""
    experiment, split = run.experiment, run.data.split
    drawn = [split.drawn_shots(experiment.seed, draw) for draw in range(experiment.draws)]
    pool, test = (read(method, features, part) for part in ("pool", "test"))
    inputs = sessions.Features(pool, test, jnp.asarray(split.test.labels))
    with hardware.exact_products():
        return jax.device_get(
            run_draws(method, base, inputs, np.stack([split.own_shots(), *drawn]))
        )


def read(method: Method, features: Features, part: str) -> PyTree:
    """Returns one part's features, in the views that the method names."""
    return method.select({encoder: parts[part] for encoder, parts in features.items()})
