"""`fscil compare`."""

from typing import Any

from absl import flags

from fscil_jax.cli import parsing


def define(values: flags.FlagValues) -> None:
    parsing.define_table_format(values)


def show(runs: Any, values: flags.FlagValues) -> None:
    from fscil_jax.runner.report import compare

    print(compare.render(runs, values.format))


def compare(arguments: list[str]) -> None:
    """Puts finished runs in one table."""
    values = flags.FlagValues()
    define(values)
    folders = parsing.positional(values, arguments, "RUN", many=True)

    from fscil_jax.storage import workdir

    show([workdir.finished(folder) for folder in folders], values)
