"""Runs an experiment.

images --train--> encoder --embed--> features --fit--> knowledge base --sessions--> metrics
"""

import pathlib
import time
from typing import Any

import jax
from etils import epath

from fscil_jax import hardware, metrics, progress
from fscil_jax.config import Experiment
from fscil_jax.errors import require
from fscil_jax.hardware import hosts
from fscil_jax.methods import KINDS, method_to_dict
from fscil_jax.methods.table import State
from fscil_jax.model import Model
from fscil_jax.paths import PathLike, as_path, resolved
from fscil_jax.report import page
from fscil_jax.runner import reading, results, saving, stages
from fscil_jax.runner.cache import Cache
from fscil_jax.runner.stages import Embedded, Encoders, Run
from fscil_jax.storage import containers, journal, pretrained, runs, workdir


def run(
    experiment: Experiment,
    path: PathLike,
    data_dir: pathlib.Path,
    tensorboard: bool = False,
    fresh: bool = False,
) -> dict[str, Any]:
    """Runs the stages that `path` lacks, or all if `fresh`. Returns what `results.json` holds."""
    folder = as_path(path)
    cache = Cache(runs.home(folder) / "checkpoints", fresh)
    return run_with(cache, experiment, folder, data_dir, tensorboard)


def run_with(
    cache: Cache,
    experiment: Experiment,
    folder: epath.Path,
    data_dir: pathlib.Path,
    tensorboard: bool = False,
) -> dict[str, Any]:
    """Does what `run` does, with a cache that the runs of one launch may share."""
    measured = progress.Meter()
    _require_weights_elsewhere(experiment, folder)
    _warn_of_slips(experiment)
    if tensorboard:
        journal.require_tensorboard()
    with measured("total"):
        data = reading.read_data(experiment, data_dir, cache.fresh)
        starts = {n: stages.initial_encoder(experiment, data, n) for n in experiment.networks}
        hosts.require_same(
            "initial weights or code",
            lambda: [(e.key, e.encoder.variables) for e in starts.values()],
        )
    with workdir.locked(folder):
        workdir.switch_to(folder, experiment.to_dict(), data.sha256)
        with measured("total"), journal.start(folder, tensorboard) as log:
            this = Run(experiment, data, cache, log)
            with measured("train"):
                encoders = {name: stages.train_encoder(this, name, e) for name, e in starts.items()}
            with measured("embed"):
                embedded = stages.embed_all(this, encoders)
            methods, last = _run_methods(this, encoders, embedded, measured)
        model = saving.model_of(this, encoders, embedded, last)
        outcome = {
            "methods": methods,
            "split": results.describe_split(data, experiment.data),
            "encoders": {name: _describe_encoder(this, encoders, name) for name in embedded},
            "seconds": {name: round(seconds, 2) for name, seconds in measured.seconds.items()},
            "memory": results.describe_memory(measured),
            "environment": hardware.describe(this.hardware),
        }
        hosts.once(lambda: _write(this, folder, model, embedded, outcome))
    return outcome


def _warn_of_slips(experiment: Experiment) -> None:
    warn = progress.log.warning
    staged = {stage for settings in experiment.encoders.values() for stage in settings.stages}
    for name in sorted(experiment.recipes.keys() - staged):
        warn("config.recipes.%s is in no encoder's stages, so it does not run", name)
    for name, method in experiment.methods.items():
        if name in KINDS and (kind := method_to_dict(method)["kind"]) != name:
            advice = f"--config.methods.{kind}.kind={kind} would add it under its own name"
            warn("the results that are named %s are those of %s; %s", name, kind, advice)


def _describe_encoder(run: Run, encoders: Encoders, name: str) -> dict[str, Any]:
    if name in encoders:
        return pretrained.describe(encoders[name].encoder.module)
    path, _, sha256 = run.data.supplied[name]
    return {"network": None, "size": None, "weights": None, "features": path, "sha256": sha256}


def _require_weights_elsewhere(experiment: Experiment, folder: epath.Path) -> None:
    for settings in experiment.encoders.values():
        require(
            not settings.weights or resolved(settings.weights) != resolved(folder / "model"),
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
            key = stages.sessions_key(run, method, encoders, embedded)
            if key in run.cache.evaluated and name != experiment.method:
                progress.log.warning("%s: reusing the sessions of the same method", name)
            else:
                progress.log.info(
                    "%s: %d sessions, %d draws", name, split.sessions, experiment.draws
                )
                state, run.cache.evaluated[key] = stages.evaluate(run, method, base, embedded)
        outcomes[name] = results.describe_method(run.cache.evaluated[key], split)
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
    settings = run.experiment.to_dict()
    report = page.render(outcome, losses, run.experiment.method, confusion, model.names, settings)
    workdir.write_text(folder / "report.html", report)
    workdir.write_json(folder / "results.json", outcome)
