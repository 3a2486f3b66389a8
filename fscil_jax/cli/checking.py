"""What `fscil check` prints."""

import datetime
import math

from fscil_jax import hardware, progress
from fscil_jax.config import Experiment
from fscil_jax.report import summary
from fscil_jax.runner import rehearsal, results
from fscil_jax.runner.reading import Data
from fscil_jax.tables import Table


def sessions(experiment: Experiment, data: Data) -> Table:
    """Returns each session's numbers of classes and images."""
    split, rows = data.split, []
    for session in range(split.sessions + 1):
        new = (split.ways, split.ways * split.shots)
        tested = (split.test.labels < split.base_classes + session * split.ways).sum()
        rows.append(
            [session, *(new if session else (split.base_classes, len(split.base.rows))), tested]
        )
    title = summary.split_line(results.describe_split(data, experiment.data))
    return Table(title, ["session", "new classes", "training images", "test images"], rows)


def stages(experiment: Experiment, data: Data) -> tuple[Table, list[str]]:
    """Returns what a few steps of each stage show, and the stages whose results are off."""
    meter, machine = progress.Meter(), hardware.detect(experiment.precision)
    found = list(rehearsal.rehearse(experiment, data, meter))
    memory, about = results.describe_memory(meter), hardware.describe(machine)
    rows = [
        [name, round(rate), _clock(seconds), *memory[name].values(), f"{difference:.3%}"]
        for name, rate, seconds, difference in found
    ]
    header = ["stage", "images/s", "expected time", "host GB", "device GB", "off CPU float32 by"]
    title = (
        f"{about['devices']} x {about['device']} in {about['dtype']}: "
        f"{_clock(sum(s.seconds for s in found))} in all, without compiling and the methods"
    )
    tolerance = rehearsal.TOLERANCES[machine.arithmetic.dtype]
    return Table(title, header, rows), [s.stage for s in found if not s.difference <= tolerance]


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=math.ceil(seconds)))
