"""The `fscil` command. JAX is imported only once a command runs, so that help is quick."""

import contextlib
import difflib
import logging
import os
import pathlib
import re
import sys
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import TYPE_CHECKING

import platformdirs
from absl import flags

from fscil_jax import __version__
from fscil_jax.errors import UserError, require, require_choice

if TYPE_CHECKING:
    from fscil_jax.config import Experiment

USAGE = """\
Few-shot class-incremental learning in JAX.

  fscil run    --config=NAME   train, run the sessions and print their accuracies
  fscil check  --config=NAME   verify the data and the split, and train nothing

Flags:
  --config=NAME             the path of a Python file, or a shipped experiment:
                            {experiments}
  --config.SETTING=VALUE    override a setting, as in --config.train.epochs=20
  --data_dir=DIR            data sets (default: $FSCIL_DATA_DIR, then your cache folder)
  --workdir=DIR             checkpoints and results (default: runs/NAME)
  --profile=DIR             write a trace for XProf or Perfetto
  --version

Run the same command again to resume it."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if not arguments or {"-h", "--help", "--helpfull", "help"} & set(arguments):
        print(USAGE.format(experiments=", ".join(_shipped())))
        return 0
    if "--version" in arguments:
        print(f"fscil-jax {__version__}")
        return 0
    try:
        require_choice("the command", arguments[0], COMMANDS)
        COMMANDS[arguments[0]](*_parse(arguments[1:]))
    except (UserError, flags.Error, OSError) as error:
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\ninterrupted; the same command resumes from the last checkpoint", file=sys.stderr)
        return 130
    return 0


def _run(experiment: "Experiment", values: flags.FlagValues) -> None:
    import jax

    from fscil_jax import hardware, results, runner

    hardware.configure()
    workdir = pathlib.Path(values.workdir).expanduser()
    with _logging(), contextlib.ExitStack() as stack:
        if values.profile:
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # Python's calls would crowd out XLA's operations.
            stack.enter_context(jax.profiler.trace(values.profile, profiler_options=options))
        outcome = runner.run(experiment, workdir, pathlib.Path(values.data_dir).expanduser())
    print(results.format_results(outcome))
    print(f"results: {workdir / 'results.json'}", file=sys.stderr)


def _check(experiment: "Experiment", values: flags.FlagValues) -> None:
    from fscil_jax import results

    _, split = experiment.prepare(pathlib.Path(values.data_dir).expanduser())
    print(results.format_protocol(split, experiment.data))


COMMANDS = {"run": _run, "check": _check}


def _shipped() -> dict[str, str]:
    """Returns the shipped experiments' paths by name."""
    files = sorted(resources.files("fscil_experiments").iterdir(), key=str)
    return {f.name[:-3]: str(f) for f in files if re.fullmatch(r"[a-z]\w*\.py", f.name)}


def _parse(arguments: list[str]) -> tuple["Experiment", flags.FlagValues]:
    from ml_collections import config_flags

    from fscil_jax import config

    values = flags.FlagValues()
    path, arguments = _take_config(values.read_flags_from_files(arguments))
    settings, argv = config.load(path), ["fscil", *arguments]
    known = config.flag_names(settings)
    for argument in arguments:
        if (match := re.match(r"--?(?:no)?(config\.[^=]*)", argument)) and match[1] not in known:
            closest = difflib.get_close_matches(match[1], known, n=1, cutoff=0)[0]
            raise UserError(f"there is no setting {match[1]}; did you mean {closest}?")

    data_dir = os.environ.get("FSCIL_DATA_DIR") or str(platformdirs.user_cache_path("fscil-jax"))
    flags.DEFINE_string("data_dir", data_dir, "Data sets.", flag_values=values)
    flags.DEFINE_string("workdir", f"runs/{path.stem}", "Results.", flag_values=values)
    flags.DEFINE_string("profile", None, "A folder for a trace.", flag_values=values)
    config_flags.DEFINE_config_dict("config", settings, flag_values=values, sys_argv=argv)
    unread = values(argv)[1:]
    require(not unread, f"unexpected argument {' '.join(unread)}; see fscil --help")
    require(values.workdir and values.data_dir, "--workdir and --data_dir must not be empty")
    return config.from_config(values.config), values


def _take_config(arguments: list[str]) -> tuple[pathlib.Path, list[str]]:
    """Returns the experiment's file and the other arguments, wherever `--config` stands."""
    names, others = [], []
    for argument in (remaining := iter(arguments)):
        flag, has_value, value = argument.partition("=")
        if flag in ("--config", "-config"):
            names.append(value if has_value else next(remaining, ""))
        else:
            others.append(argument)
    shipped = _shipped()
    hint = f"give the path of a Python file, or one of {', '.join(shipped)}"
    require(names, f"--config is missing; {hint}")
    path = pathlib.Path(shipped.get(names[-1], names[-1])).expanduser()
    require(path.is_file(), f"there is no experiment {names[-1]!r}; {hint}")
    return path, others


@contextlib.contextmanager
def _logging() -> Iterator[None]:
    """Shows this package's progress on stderr, and no other library's."""
    log, handler = logging.getLogger("fscil_jax"), logging.StreamHandler()
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
