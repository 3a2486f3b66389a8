"""The papers' analyses. Each reuses a finished run's encoders and features."""

import pathlib
from collections.abc import Callable

from fscil_jax import config
from fscil_jax.errors import require, require_choice
from fscil_jax.paths import PathLike
from fscil_jax.runner import reading
from fscil_jax.runner.analyses import ablations, cost, geometry, robustness
from fscil_jax.runner.analyses.study import Study
from fscil_jax.runner.cache import Cache
from fscil_jax.runner.stages import Run
from fscil_jax.storage import runs, workdir
from fscil_jax.tables import Table, as_csv

ANALYSES: dict[str, Callable[[Study], list[Table]]] = {
    "modules": ablations.modules,
    "calibration": ablations.calibration,
    "lambda": ablations.tkn_share,
    "components": ablations.components,
    "orthogonality": geometry.orthogonality,
    "tsne": geometry.tsne,
    "neighbours": geometry.neighbours,
    "noise": robustness.noise,
    "cost": cost.cost,
}


def analyse(name: str, folder: PathLike, data_dir: pathlib.Path) -> list[Table]:
    """Returns the analysis's tables, and saves them and any figure in the run's `analyses/`."""
    require_choice("the analysis", name, ANALYSES)
    finished = runs.finished(folder)
    experiment = config.from_dict(finished.settings)
    data = reading.read_data(experiment, data_dir)
    require(data.sha256 == finished.data_sha256, f"the data has changed since {folder} was run")
    for encoder, supplied in data.supplied.items():
        is_same = finished.results["encoders"][encoder]["sha256"] == supplied.sha256
        require(is_same, f"{supplied.path} has changed since {folder} was run")
    with workdir.locked(finished.path):
        cache = Cache(runs.home(finished.path) / "checkpoints")
        study = Study(Run(experiment, data, cache, may_train_encoders=False), finished)
        tables = ANALYSES[name](study)
        for number, table in enumerate(tables, start=1):
            study.save(f"{name}{f'-{number}' if tables[1:] else ''}.csv", as_csv(table) + "\n")
    return tables
