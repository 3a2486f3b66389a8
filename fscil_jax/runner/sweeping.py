"""Several runs in one folder, which share the stages that they have in common."""

import pathlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from etils import epath

from fscil_jax import progress, runner
from fscil_jax.config import Experiment
from fscil_jax.errors import UserError, one_line, printable
from fscil_jax.hashing import fingerprint
from fscil_jax.paths import PathLike, as_path
from fscil_jax.runner import reading
from fscil_jax.runner.cache import Cache
from fscil_jax.storage import runs, workdir


class Point(NamedTuple):
    """One combination of a sweep's settings."""

    name: str  # For people, such as "margin=0.1,seed=0".
    experiment: Experiment


def sweep(
    points: Sequence[Point],
    path: PathLike,
    data_dir: pathlib.Path,
    tensorboard: bool = False,
    fresh: bool = False,
) -> list[runs.Finished]:
    """Returns the runs that finished. One that fails, as by diverging, does not stop the others."""
    folder, finished = as_path(path), []
    _check(points, data_dir)
    workdir.start_sweep(folder)
    cache = Cache(folder / "checkpoints", fresh)
    for number, (name, experiment) in enumerate(points, start=1):
        progress.log.info("\nrun %d of %d: %s", number, len(points), printable(name))
        own = _folder_of(folder, name, experiment)
        try:
            runner.run_with(cache, experiment, own, data_dir, tensorboard)
            finished.append(runs.finished(own))
        except workdir.Busy:
            raise
        except UserError as error:
            progress.log.error("error: %s", one_line(f"{name} failed: {error}"))
    return finished


def _check(points: Sequence[Point], data_dir: pathlib.Path) -> None:
    """Raises now what a later run would raise about its data or network, hours from now."""
    checked = set()
    for name, experiment in points:
        files = [experiment.features_of(encoder) for encoder in experiment.encoders]
        if (key := fingerprint(experiment.data, dict(experiment.encoders), files)) not in checked:
            checked.add(key)
            try:
                reading.read_data(experiment, data_dir)
            except UserError as error:
                raise UserError(f"{name}: {error}") from error


def _folder_of(sweep: epath.Path, name: str, experiment: Experiment) -> epath.Path:
    """A run is found by its settings, so a sweep with more values keeps the runs that it has."""
    key = "-" + fingerprint(experiment.to_dict())[:8]
    held = sorted(path for path in sweep.iterdir() if re.match(r"\d+-", path.name))
    # The number keeps the runs in order for `compare`, whose baseline is the first.
    new = sweep / f"{len(held) + 1}-{re.sub(r'[^A-Za-z0-9_.,=+-]+', '_', name)[:100]}{key}"
    return next((path for path in held if path.name.endswith(key)), new)
