"""The commands that run and study experiments."""

import contextlib
import difflib
import logging
import pathlib
import re
import textwrap
from importlib import resources
from typing import TYPE_CHECKING

from absl import flags

from fscil_jax.cli import parsing
from fscil_jax.errors import UserError, printable, require
from fscil_jax.paths import expanded

if TYPE_CHECKING:
    from fscil_jax.config import Experiment

USAGE = """
Experiments:
  fscil run     --config=NAME   train, run the sessions and print their accuracies
  fscil check   --config=NAME   verify the data and the split, and train nothing
  fscil analyse ANALYSIS RUN    study a finished run: modules, calibration, lambda,
                                components, orthogonality, tsne, neighbours, noise or cost
  fscil compare RUN...          put runs in one table

  --config=NAME             the path of a Python file, or a shipped experiment:
{experiments}
  --config.SETTING=VALUE    override a setting, as in --config.train.epochs=20
  --data_dir=DIR            data sets (default: $FSCIL_DATA_DIR, then your cache folder)
  --workdir=DIR             checkpoints and results (default: runs/NAME)
  --fresh                   compute every stage again, and replace the stored ones
  --format=STYLE            of analyse and compare: markdown (default), csv or latex
  --tensorboard             also log the losses for TensorBoard
  --profile=DIR             write a trace for XProf or Perfetto
  --coordinator=HOST:PORT --num_processes=N --process_id=I
                            run on several hosts
  --detect_cluster          the same, as SLURM or a TPU pod describes them

Run the same command again, without --fresh, to resume it. fscil --version prints the version."""


def run(arguments: list[str]) -> None:
    import jax

    from fscil_jax import runner
    from fscil_jax.hardware import hosts
    from fscil_jax.runner.report import summary

    experiment, values = _parse(arguments)
    peers = values.coordinator, values.num_processes, values.process_id, values.detect_cluster
    with hosts.connected(*peers), contextlib.ExitStack() as stack:
        parsing.start_jax()
        if not hosts.is_first():
            logging.getLogger("fscil_jax").setLevel(logging.ERROR)
        if values.profile:
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # Python's calls would crowd out XLA's operations.
            stack.enter_context(jax.profiler.trace(values.profile, profiler_options=options))
        outcome = runner.run(
            experiment, values.workdir, parsing.data_dir(values), values.tensorboard, values.fresh
        )
        if hosts.is_first():
            print(summary.for_terminal(outcome))
            parsing.note(f"results.json, report.html and model/ are in {printable(values.workdir)}")


def check(arguments: list[str]) -> None:
    from fscil_jax import tables
    from fscil_jax.runner import reading, results
    from fscil_jax.runner.report import summary

    experiment, values = _parse(arguments)
    parsing.start_jax()
    data = reading.read_data(experiment, parsing.data_dir(values), values.fresh)
    split, rows = data.split, []
    for session in range(split.sessions + 1):
        new = (split.ways, split.ways * split.shots)
        tested = (split.test.labels < split.base_classes + session * split.ways).sum()
        rows.append(
            [session, *(new if session else (split.base_classes, len(split.base.rows))), tested]
        )
    title = summary.split_line(results.describe_split(*data, experiment.data))
    header = ["session", "new classes", "training images", "test images"]
    print(tables.as_text(tables.Table(title, header, rows)))


def analyse(arguments: list[str]) -> None:
    from fscil_jax import tables
    from fscil_jax.runner import analyses

    values = _with_format()
    parsing.define_data_dir(values)
    name, folder = parsing.positional(values, arguments, "ANALYSIS", "RUN")
    parsing.start_jax()
    found = analyses.analyse(name, folder, parsing.data_dir(values))
    print(*map(tables.RENDERERS[values.format], found), sep="\n\n")


def compare(arguments: list[str]) -> None:
    from fscil_jax.runner.report import compare
    from fscil_jax.storage import workdir

    values = _with_format()
    folders = parsing.positional(values, arguments, "RUN", many=True)
    print(compare.render([workdir.finished(folder) for folder in folders], values.format))


COMMANDS = {"run": run, "check": check, "analyse": analyse, "compare": compare}


def names_for_help() -> str:
    return textwrap.indent(textwrap.fill(", ".join(_shipped()), 66), 28 * " ")


def _with_format() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_enum("format", "markdown", ["markdown", "csv", "latex"], "", flag_values=values)
    return values


def _shipped() -> dict[str, str]:
    """Returns the shipped experiments' paths by name."""
    files = sorted(resources.files("fscil_experiments").iterdir(), key=str)
    return {f.name[:-3]: str(f) for f in files if re.fullmatch(r"[a-z]\w*\.py", f.name)}


def _parse(arguments: list[str]) -> tuple["Experiment", flags.FlagValues]:
    from ml_collections import config_flags

    from fscil_jax import config

    values = flags.FlagValues()
    path, arguments = _take_config(values.read_flags_from_files(arguments))
    settings = config.load(path)
    known = config.flag_names(settings)
    for argument in arguments:
        if (match := re.match(r"--?(?:no)?(config\.[^=]*)", argument)) and match[1] not in known:
            closest = difflib.get_close_matches(match[1], known, n=1, cutoff=0)[0]
            raise UserError(f"there is no setting {match[1]}; did you mean {closest}?")

    parsing.define_data_dir(values)
    flags.DEFINE_string("workdir", f"runs/{path.stem}", "Results.", flag_values=values)
    flags.DEFINE_string("profile", None, "A folder for a trace.", flag_values=values)
    flags.DEFINE_bool("fresh", False, "Reuse no stored stage.", flag_values=values)
    flags.DEFINE_bool("tensorboard", False, "Log events too.", flag_values=values)
    flags.DEFINE_string("coordinator", None, "The first host's address.", flag_values=values)
    flags.DEFINE_integer("num_processes", None, "Hosts.", lower_bound=1, flag_values=values)
    flags.DEFINE_integer("process_id", None, "This host.", lower_bound=0, flag_values=values)
    flags.DEFINE_bool("detect_cluster", False, "Ask SLURM or the TPU pod.", flag_values=values)
    argv = ["fscil", *arguments]
    config_flags.DEFINE_config_dict("config", settings, flag_values=values, sys_argv=argv)
    parsing.positional(values, arguments)
    require(values.workdir, "--workdir must not be empty")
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
    path = expanded(shipped.get(names[-1], names[-1]))
    require(path.is_file(), f"there is no experiment {names[-1]!r}; {hint}")
    return path, others
