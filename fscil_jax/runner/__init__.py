"""Runs an experiment.

images --train--> encoder --embed--> features --fit--> knowledge base --sessions--> metrics
"""

import os
import pathlib
import time
from typing import Any

import jax
from etils import epath

from fscil_jax import hardware, metrics, progress
from fscil_jax.config import Experiment
from fscil_jax.errors import require
from fscil_jax.hardware import hosts
from fscil_jax.methods.table import State
from fscil_jax.model import Model
from fscil_jax.paths import PathLike, as_path
from fscil_jax.runner import reading, results, saving, stages
from fscil_jax.runner.cache import Cache
from fscil_jax.runner.report import page
from fscil_jax.runner.stages import Embedded, Encoders, Run
from fscil_jax.storage import containers, journal, pretrained, workdir


def run(
    experiment: Experiment,
    path: PathLike,
    data_dir: pathlib.Path,
    tensorboard: bool = False,
    fresh: bool = False,
) -> dict[str, Any]:
    """Runs the stages that `path` lacks, or all if `fresh`. Returns what `results.json` holds."""
    measured, folder = progress.Meter(), as_path(path)
    _require_weights_elsewhere(experiment, folder)
    staged = {stage for settings in experiment.encoders.values() for stage in settings.stages}
    for name in sorted(experiment.recipes.keys() - staged):
        progress.log.warning(
            "config.recipes.%s is in no encoder's stages, so it does not run", name
        )
    if tensorboard:
        journal.require_tensorboard()
    with measured("total"):
        data = reading.read_data(experiment, data_dir, fresh)
        starts = {n: stages.initial_encoder(experiment, data, n) for n in experiment.encoders}
    with workdir.locked(folder):
        workdir.switch_to(folder, experiment.to_dict(), data.sha256)
        with measured("total"), journal.start(folder, tensorboard) as log:
            this = Run(experiment, data, Cache(folder / "checkpoints", fresh), log)
            with measured("train"):
                encoders = {name: stages.train_encoder(this, name, e) for name, e in starts.items()}
            with measured("embed"):
                embedded = {name: stages.embed(this, name, e) for name, e in encoders.items()}
            methods, last = _run_methods(this, encoders, embedded, measured)
        model = saving.model_of(this, encoders, embedded, last)
        outcome = {
            "methods": methods,
            "split": results.describe_split(*data, experiment.data),
            "encoders": {name: pretrained.describe(e.module) for name, e in model.encoders.items()},
            "seconds": {name: round(seconds, 2) for name, seconds in measured.seconds.items()},
            "memory": results.describe_memory(measured),
            "environment": hardware.describe(this.hardware),
        }
        hosts.once(lambda: _write(this, folder, model, embedded, outcome))
    return outcome


def _require_weights_elsewhere(experiment: Experiment, folder: epath.Path) -> None:
    for settings in experiment.encoders.values():
        require(
            not settings.weights
            or os.path.realpath(as_path(settings.weights)) != os.path.realpath(folder / "model"),
            f"this run would replace {settings.weights}, which it starts from; "
            "choose another --workdir",
        )


def _run_methods(
    run: Run, encoders: Encoders, embedded: Embedded, measured: progress.Meter
) -> tuple[dict[str, Any], State]:
    """Returns each method's results, and the main method's last state."""
    experiment, split, outcomes = run.experiment, run.data.split, {}
    for name, method in experiment.methods.items():
        with measured("fit"):
            base = stages.fit(run, name, method, encoders, embedded)
        if name == experiment.method:
            containers.to_plain(base)  # Raises now, and not at the end, if it cannot be saved.
        with measured("sessions"):
            progress.log.info("%s: %d sessions, %d draws", name, split.sessions, experiment.draws)
            state, accuracies = stages.evaluate(run, method, base, embedded)
        outcomes[name] = results.describe_method(accuracies, split)
        if name == experiment.method:
            last = state
    return outcomes, last


def _write(
    run: Run, folder: epath.Path, model: Model, embedded: Embedded, outcome: dict[str, Any]
) -> None:
    """Writes the outputs. `results.json` is the last, so it marks a finished run."""
    aside = folder / "earlier" / f"replaced-{time.time_ns()}"  # For what other code made.
    has_moved = saving.save(run, model, folder / "model", aside / "model")
    if has_moved or workdir.has_other_results(folder, outcome["methods"]):
        workdir.set_results_aside(folder, aside)
    with hardware.exact_products():
        test = stages.read(model.method, embedded, "test")
        scores = jax.jit(model.method.score)(model.state, test)
    confusion = metrics.confusion(scores.argmax(-1), run.data.split.test.labels, len(model.names))
    losses = journal.read(folder)
    report = page.render(outcome, losses, run.experiment.method, confusion, model.names)
    workdir.write_text(folder / "report.html", report)
    workdir.write_json(folder / "results.json", outcome)
