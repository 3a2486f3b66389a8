"""Runs an experiment.

images --train--> encoder --embed--> features --fit--> knowledge base --sessions--> metrics
"""

import dataclasses
import hashlib
import pathlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from fscil_jax import embedding, hardware, progress, results, sessions, trainer
from fscil_jax.config import STAGES, Experiment
from fscil_jax.data.dataset import Dataset
from fscil_jax.data.protocol import Protocol
from fscil_jax.methods.method import Base, Method
from fscil_jax.methods.table import State
from fscil_jax.models.encoder import Encoder, Frozen
from fscil_jax.storage import checkpoints, knowledge_base, workdir
from fscil_jax.storage.knowledge_base import KnowledgeBase
from fscil_jax.storage.workdir import Workdir, fingerprint
from fscil_jax.training.task import Task

Features = dict[str, dict[str, embedding.Views]]  # By encoder, then "base", "pool" or "test".


@dataclasses.dataclass(frozen=True)
class Run:
    """What every stage reads."""

    experiment: Experiment
    dataset: Dataset
    split: Protocol
    hardware: hardware.Hardware
    folder: Workdir


def run(experiment: Experiment, path: pathlib.Path, data_dir: pathlib.Path) -> dict[str, Any]:
    """Runs the stages that `path` lacks, and returns the contents of `results.json`."""
    timed = progress.Stopwatch()
    with timed("total"):
        dataset, split = experiment.prepare(data_dir)
        data_sha256 = fingerprint(dataset.images, dataset.labels, dataset.names, split.sha256)
    with workdir.claim(path, experiment.to_dict(), data_sha256) as folder:
        this = Run(experiment, dataset, split, hardware.detect(experiment.precision), folder)
        with timed("total"):
            methods = _run_stages(this, timed)
        outcome = {
            "methods": methods,
            "split": results.describe_split(split, experiment.data),
            "seconds": {name: round(seconds, 2) for name, seconds in timed.seconds.items()},
            "environment": hardware.describe(this.hardware),
        }
        workdir.write_json(path / "results.json", outcome)
    return outcome


def _run_stages(run: Run, timed: progress.Stopwatch) -> dict[str, Any]:
    """Returns each method's results."""
    experiment, split = run.experiment, run.split
    with timed("train"):
        encoders = {name: train_encoder(run, name) for name in experiment.encoders}
    with timed("embed"):
        features = {name: embed(run, name, encoder) for name, encoder in encoders.items()}
    drawn = [split.drawn_shots(experiment.seed, draw) for draw in range(experiment.draws)]
    shots = np.stack([split.own_shots(), *drawn])
    outcomes = {}
    for name, method in experiment.methods.items():
        with timed("fit"), hardware.exact_products():
            base = fit(run, name, encoders, features)
        with timed("sessions"), hardware.exact_products():
            progress.log.info("%s: %d sessions, %d draws", name, split.sessions, len(drawn))
            pool, test = (_read(run, method, features, part) for part in ("pool", "test"))
            inputs = sessions.Features(pool, test, jnp.asarray(split.test.labels))
            last, accuracies = jax.device_get(run_draws(method, base, inputs, shots))
        outcomes[name] = results.describe_method(accuracies, split)
        if name == experiment.method:
            _save_model(run, KnowledgeBase(encoders, method, last, split.names, _hashes(run)))
    return outcomes


run_draws = jax.jit(sessions.run_draws, static_argnums=0)


def train_encoder(run: Run, name: str) -> Frozen:
    """Returns the encoder after its training stages."""
    experiment, base = run.experiment, run.split.base
    settings, images = experiment.encoders[name], run.dataset.images[base.rows]
    module = Encoder(settings, run.dataset.preprocessing, run.split.base_classes)
    fast = module.clone(arithmetic=run.hardware.arithmetic)
    variables = None
    # Views are chosen after training, so they are no reason to train again.
    inputs = (
        dataclasses.replace(settings, views=("last",), stages=()),
        (module.preprocessing, experiment.train, experiment.seed, experiment.precision),
        fingerprint(images, base.labels),
    )
    for number, stage in enumerate(settings.stages, start=1):
        task = STAGES[stage](
            fast, experiment.train, experiment.seed, images, base.labels, variables
        )
        folder = run.folder.stage(f"{name}-{stage}", inputs, settings.stages[:number])
        variables = trainer.train(task, folder, run.hardware, run.folder.log)
    if variables is None:
        variables = jax.device_get(
            jax.jit(module.init)(jax.random.key(experiment.seed), images[:1])
        )
    return Frozen(module, variables)


def embed(run: Run, name: str, encoder: Frozen) -> dict[str, embedding.Views]:
    """Returns the views of the base images, the new classes' pool and the test images."""
    embedder = embedding.embedder(encoder, run.hardware)
    module = encoder.module
    inputs = fingerprint(
        module.settings, module.preprocessing, encoder.variables, run.experiment.precision
    )
    features = {}
    for part in ("base", "pool", "test"):
        images = run.dataset.images[getattr(run.split, part).rows]
        folder = run.folder.stage(f"{name}-{part}-features", inputs, images)
        features[part] = embedding.embed_stored(embedder, images, folder)
    return features


def fit(run: Run, name: str, encoders: dict[str, Frozen], features: Features) -> State:
    """Returns the method's state after the base session, as Orbax reads it back."""
    experiment, split = run.experiment, run.split
    method = experiment.methods[name]
    encoder_name, view = experiment.locate(jax.tree.leaves(method.views)[0])
    module, variables = encoders[encoder_name]
    has_classifier = module.settings.stages and view.startswith("last")
    base = Base(
        features=_read(run, method, features, "base"),
        labels=jnp.asarray(split.base.labels),
        classes=split.base_classes,
        ways=split.ways,
        shots=split.shots,
        classifier=variables["params"]["classifier"] if has_classifier else None,
    )
    inputs = fingerprint(method, jax.device_get(base), experiment.seed)

    def train(task: Task) -> dict[str, Any]:
        folder = run.folder.stage(f"{name}-training", inputs)
        return trainer.train(task, folder, hardware.Hardware(), run.folder.log)

    # Fitting is cheap once its training is stored, and it puts that training in the log again.
    state = method.fit(jax.random.key(experiment.seed), base, train)
    return State(**checkpoints.cached(run.folder.stage(f"{name}-state", inputs), state._asdict))


def _read(run: Run, method: Method, features: Features, part: str) -> PyTree:
    """Returns one part's features, in the views that the method names."""

    def read(view: str) -> np.ndarray:
        encoder, name = run.experiment.locate(view)
        return features[encoder][part][name]

    return jax.tree.map(read, method.views)


def _hashes(run: Run) -> tuple[tuple[str, ...], ...]:
    """Returns the hashes of the pixels that each class was learned from."""
    split = run.split
    base = np.split(split.base.rows, np.bincount(split.base.labels).cumsum()[:-1])
    shots = split.pool.rows[split.own_shots()].reshape(-1, split.shots)
    return tuple(
        tuple(hashlib.sha256(image.data).hexdigest()[:16] for image in run.dataset.images[rows])
        for rows in (*base, *shots)
    )


def _save_model(run: Run, knowledge: KnowledgeBase) -> None:
    """Writes `model/`. One with the same frozen parts stays, with whatever was added to it."""

    def identity(knowledge: KnowledgeBase) -> str:
        variables = [encoder.variables for encoder in knowledge.encoders.values()]
        return fingerprint(jax.device_get((variables, knowledge.state.shared)))

    path = run.folder.path / "model"
    if path.exists():
        if identity(knowledge_base.load(path)) == identity(knowledge):
            return
        run.folder.set_aside(path)
    knowledge_base.save(path, knowledge)
