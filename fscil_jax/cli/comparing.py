"""`fscil compare`: finished runs as a paper's tables and figure."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from absl import flags

from fscil_jax.cli import parsing
from fscil_jax.errors import printable

if TYPE_CHECKING:
    from fscil_jax.report.compare import Options
    from fscil_jax.storage.runs import Finished


def define(values: flags.FlagValues) -> None:
    """Adds the flags that choose what a comparison shows."""
    parsing.define_table_format(values)
    flags.DEFINE_bool(
        "sessions", False, "Shows a column per session, as the papers do.", flag_values=values
    )
    flags.DEFINE_bool(
        "draws",
        True,
        "Shows the means over the random draws of the shots, and the paired gains with their 95% "
        "confidence intervals. --nodraws leaves these columns out.",
        flag_values=values,
    )
    flags.DEFINE_list(
        "methods", [], "Shows only these methods, as in --methods=teen,biag.", flag_values=values
    )
    flags.DEFINE_string(
        "baseline",
        "",
        "What gains are measured from: METHOD in each row's own run, each row's method in RUN (a "
        "folder, or a name in the table), or the one row RUN:METHOD. The default is the first "
        "run, or prototype if a table has one run.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "figure",
        None,
        "Also draws accuracy by session into this .pdf or .svg file.",
        flag_values=values,
    )


def options(values: flags.FlagValues) -> "Options":
    """Returns the parsed flags. Raises if the figure's path is wrong."""
    from fscil_jax.report.compare import Options

    return Options(values.sessions, values.draws, values.methods, values.baseline, values.figure)


def show(runs: Iterable["Finished"], values: flags.FlagValues) -> None:
    """Prints the runs' tables, and writes any figure."""
    from fscil_jax.report.compare import render

    print(render(runs, values.format, options(values)))
    if values.figure:
        parsing.note(f"the figure is in {printable(values.figure)}")


def compare(arguments: list[str]) -> None:
    """Puts finished runs in a paper's tables and figure.

    RUN is a run's folder, or a folder of runs such as a sweep's.
    """
    values = flags.FlagValues()
    define(values)
    given = parsing.positional(values, arguments, "RUN", many=True)

    from fscil_jax.storage import runs

    show((runs.finished(run) for path in given for run in runs.folders_of_runs(path)), values)
