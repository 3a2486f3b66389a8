"""From flags with several values, such as `--config.seed=0,1,2`, to a sweep's runs."""

import collections
import itertools
import math
import re

from fscil_jax import config
from fscil_jax.cli import settings
from fscil_jax.errors import UserError, require
from fscil_jax.hashing import fingerprint
from fscil_jax.runner.sweeping import Point

MOST_RUNS = 10_000


def points(request: settings.Request) -> list[Point]:
    """Returns each combination once. A run leaves out the settings that its `kind` lacks."""
    grid = {name: alternatives(text) for name, text in request.overrides.items()}
    grid.setdefault("config.data.validation", ["true"])
    count = math.prod(map(len, grid.values()))
    require(count <= MOST_RUNS, f"these values make {count} runs, and the limit is {MOST_RUNS}")
    varied = [name for name, values in grid.items() if len(values) > 1]
    endings = collections.Counter(name.rpartition(".")[2] for name in varied)

    def short(name: str) -> str:
        ending = name.rpartition(".")[2]
        return ending if endings[ending] == 1 else name.removeprefix("config.")

    found: dict[str, Point] = {}
    known: set[str] = set()
    for values in itertools.product(*grid.values()):
        given = dict(zip(grid, values, strict=True))
        own = config.flag_names(config.with_kinds(request.config, given))
        own += [name for name, value in given.items() if config.leaves_out(name, value)]
        known.update(own)
        given = {name: value for name, value in given.items() if name in own}
        label = ",".join(f"{short(name)}={given[name]}" for name in varied if name in given)
        try:
            experiment = settings.experiment(request.config, given)
        except UserError as error:
            raise UserError(f"{label}: {error}" if label else str(error)) from error
        found.setdefault(fingerprint(experiment.to_dict()), Point(label or "run", experiment))
    settings.require_known(grid, known)
    if not any(point.experiment.networks for point in found.values()):
        for name in varied:
            require(
                not re.match(r"config\.(train|meta|recipes)\.", name),
                f"{name} would change nothing, since a file of features stands in for the encoder",
            )
    return list(found.values())


def alternatives(text: str) -> list[str]:
    r"""Returns the values between commas. A comma in brackets, or written `\,`, parts nothing."""
    values, depth = [""], 0
    for token in re.findall(r"\\,|.", text, re.DOTALL):
        depth += (token in "([") - (token in ")]")
        if token == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += token[-1]
    return [value.strip() for value in values]
