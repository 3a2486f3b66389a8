"""From `--config` and the `--config.<setting>` flags to an experiment."""

import collections
import difflib
import pathlib
import re
from collections.abc import Collection, Iterable
from importlib import resources
from typing import TYPE_CHECKING, NamedTuple

from absl import flags

from fscil_jax.cli import parsing
from fscil_jax.errors import UserError, require
from fscil_jax.paths import expanded

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from fscil_jax.config import Experiment

Overrides = dict[str, str]  # Values as typed, by names such as "config.train.epochs".


class Request(NamedTuple):
    """An experiment's file, what it returned, and the flags that change that."""

    path: pathlib.Path
    config: "ConfigDict"
    overrides: Overrides


def shipped() -> dict[str, str]:
    """Returns the shipped experiments' paths by name."""
    files = sorted(resources.files("fscil_experiments").iterdir(), key=str)
    return {f.name[:-3]: str(f) for f in files if re.fullmatch(r"[a-z]\w*\.py", f.name)}


def parse(values: flags.FlagValues, arguments: list[str]) -> Request:
    """Parses the command's own flags, which `values` defines, and returns the others."""
    names = f"The path of a Python file, or one of {', '.join(shipped())}. Required."
    example = (
        "Overrides a setting, as in --config.train.epochs=20. docs/settings.md lists them. "
        "--flagfile=FILE reads flags from a file, one per line."
    )
    flags.DEFINE_string("config", None, names, flag_values=values)
    flags.DEFINE_string("config.<setting>", None, example, flag_values=values)
    parsing.define_data_dir(values)
    overrides, others = _take_overrides(values.read_flags_from_files(arguments))
    parsing.positional(values, others)

    from fscil_jax import config

    hint = f"give the path of a Python file, or one of {', '.join(shipped())}"
    require(values.config is not None, f"--config is missing; {hint}")
    path = expanded(shipped().get(values.config, values.config))
    require(path.is_file(), f"there is no experiment {values.config!r}; {hint}")
    return Request(path, config.load(path), overrides)


def require_known(overrides: Iterable[str], known: Collection[str]) -> None:
    for name in overrides:
        if name not in known:
            closest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise UserError(f"there is no setting {name}; did you mean {closest}?")


def experiment(settings: "ConfigDict", overrides: Overrides) -> "Experiment":
    """Returns the checked experiment."""
    from ml_collections import config_flags

    from fscil_jax import config

    settings, values = config.with_kinds(settings, overrides), flags.FlagValues()
    overrides = {name: x for name, x in overrides.items() if not config.leaves_out(name, x)}
    require_known(overrides, config.flag_names(settings))
    argv = ["fscil", *(f"--{name}={value}" for name, value in overrides.items())]
    config_flags.DEFINE_config_dict("config", settings, flag_values=values, sys_argv=argv)
    values(argv)
    return config.from_config(values.config)


def _take_overrides(arguments: list[str]) -> tuple[Overrides, list[str]]:
    """Returns the settings, in any of absl's spellings, and the other arguments."""
    overrides, others, remaining = {}, [], collections.deque(arguments)
    while remaining:
        argument = remaining.popleft()
        if match := re.fullmatch(r"--?(no)?(config\.[^=]*)(?:=(.*))?", argument, re.DOTALL):
            negated, name, value = match.groups()
            if (
                value is None
                and not negated
                and remaining
                and not re.match(r"--?[a-z]", remaining[0])
            ):
                value = remaining.popleft()
            overrides[name] = str(not negated) if value is None else value
        else:
            others.append(argument)
    return overrides, others
