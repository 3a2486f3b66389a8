"""Runs an experiment.

images --train--> encoder --embed--> features --fit--> knowledge base --sessions--> metrics
"""

import dataclasses
import pathlib
from typing import Any

import jax
import numpy as np

from fscil_jax import hardware, metrics, progress
from fscil_jax.config import Experiment
from fscil_jax.hardware import hosts
from fscil_jax.methods.table import State
from fscil_jax.paths import PathLike
from fscil_jax.runner import results, stages
from fscil_jax.runner.report import page
from fscil_jax.runner.stages import Encoders, Features, Run
from fscil_jax.storage import journal, knowledge_base, pretrained, workdir
from fscil_jax.storage.knowledge_base import KnowledgeBase


def run(
    experiment: Experiment, path: PathLike, data_dir: pathlib.Path, tensorboard: bool = False
) -> dict[str, Any]:
    """Runs the stages that `path` lacks, and returns the contents of `results.json`."""
    measured = progress.Meter()
    if tensorboard:
        journal.require_tensorboard()
    with measured("total"):
        data = stages.read_data(experiment, data_dir)
        stages.fetch_weights(experiment)
    with stages.open_run(experiment, data, path) as this:
        with measured("total"), journal.start(this.folder.path, tensorboard) as log:
            this = dataclasses.replace(this, log=log)
            with measured("train"):
                encoders = {name: stages.train_encoder(this, name) for name in experiment.encoders}
            with measured("embed"):
                features = {name: stages.embed(this, name, e) for name, e in encoders.items()}
            methods, last = _run_methods(this, encoders, features, measured)
        outcome = {
            "methods": methods,
            "split": results.describe_split(*data, experiment.data),
            "encoders": {name: pretrained.describe(e.module) for name, e in encoders.items()},
            "seconds": {name: round(seconds, 2) for name, seconds in measured.seconds.items()},
            "memory": results.describe_memory(measured),
            "environment": hardware.describe(this.hardware),
        }
        hosts.once(lambda: _write(this, encoders, features, last, outcome))
    return outcome


def _run_methods(
    run: Run, encoders: Encoders, features: Features, measured: progress.Meter
) -> tuple[dict[str, Any], State]:
    """Returns each method's results, and the main method's last state."""
    experiment, split, outcomes = run.experiment, run.data.split, {}
    for name, method in experiment.methods.items():
        with measured("fit"):
            base = stages.fit(run, name, method, encoders, features)
        with measured("sessions"):
            progress.log.info("%s: %d sessions, %d draws", name, split.sessions, experiment.draws)
            state, accuracies = stages.evaluate(run, method, base, features)
        outcomes[name] = results.describe_method(accuracies, split)
        if name == experiment.method:
            last = state
    return outcomes, last


def _write(
    run: Run, encoders: Encoders, features: Features, last: State, outcome: dict[str, Any]
) -> None:
    """Writes the outputs. `results.json` is the last, so it marks a finished run."""
    name, split, path = run.experiment.method, run.data.split, run.folder.path
    method = run.experiment.methods[name]
    arrivals = (0,) * split.base_classes + tuple(
        session for session in range(1, split.sessions + 1) for _ in range(split.ways)
    )
    _save_model(run, KnowledgeBase(encoders, method, last, split.names, _hashes(run), arrivals))
    with hardware.exact_products():
        scores = jax.jit(method.score)(last, stages.read(method, features, "test"))
    confusion = metrics.confusion(scores.argmax(-1), split.test.labels, len(split.names))
    report = page.render(outcome, journal.read(path), name, confusion, split.names)
    workdir.write_text(path / "report.html", report)
    workdir.write_json(path / "results.json", outcome)


def _hashes(run: Run) -> tuple[tuple[str, ...], ...]:
    """Returns the hashes of the pixels that each class was learned from."""
    split = run.data.split
    base = np.split(split.base.rows, np.bincount(split.base.labels).cumsum()[:-1])
    shots = split.pool.rows[split.own_shots()].reshape(-1, split.shots)
    return tuple(
        tuple(digest.tobytes().hex() for digest in run.data.digests[rows])
        for rows in (*base, *shots)
    )


def _save_model(run: Run, knowledge: KnowledgeBase) -> None:
    """Writes `model/`. One with the same frozen parts stays, with whatever was added to it."""

    def identity(knowledge: KnowledgeBase) -> str:
        variables = {name: encoder.variables for name, encoder in knowledge.encoders.items()}
        return workdir.fingerprint(jax.device_get((variables, knowledge.state.shared)))

    path = run.folder.path / "model"
    if knowledge_base.exists(path):
        if identity(knowledge_base.load(path)) == identity(knowledge):
            return
        run.folder.set_model_aside()
    knowledge_base.save(knowledge, path)
