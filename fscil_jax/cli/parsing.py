"""What all commands share: absl flags that belong to one call, and a start-up of JAX."""

import gc
import importlib.util
import itertools
import os
import pathlib
import sys
import textwrap
import warnings
from collections.abc import Sequence

import platformdirs
from absl import flags

from fscil_jax.errors import require
from fscil_jax.paths import expanded


class HelpWanted(Exception):
    """A command was given --help. This carries its arguments' names and its flags."""

    def __init__(self, values: flags.FlagValues, arguments: str = "") -> None:
        self.values, self.arguments = values, arguments

    def text(self, command: str, about: str) -> str:
        """Returns the command's help."""
        lines = [
            " ".join(f"usage: fscil {command} {self.arguments} [flags]".split()),
            "",
            about,
            "",
        ]
        for flag in map(self.values.__getitem__, self.values):
            choices = "|".join(getattr(flag.parser, "enum_values", ()))
            lines.append(f"  --{flag.name}" + ("" if flag.boolean else f"={choices or '...'}"))
            # absl puts an enumeration's values before the sentence.
            sentence = flag.help.partition(">: ")[2] if choices else flag.help
            default = f" Default: {flag.default}" if flag.default and not flag.boolean else ""
            lines.append(textwrap.indent(textwrap.fill(sentence + default, 90), 6 * " "))
        return "\n".join(lines)


def options(arguments: Sequence[str]) -> set[str]:
    """Returns the arguments before any "--", after which none is a flag."""
    return set(itertools.takewhile("--".__ne__, arguments))


def wants_help(arguments: Sequence[str]) -> bool:
    return bool({"-h", "--help", "--helpfull"} & options(arguments))


def positional(
    values: flags.FlagValues, arguments: Sequence[str], *names: str, many: bool = False
) -> list[str]:
    """Parses the flags, and returns one argument per name; with `many`, the last repeats."""
    if wants_help(arguments):
        raise HelpWanted(values, " ".join(names) + "..." * many)
    given = values(["fscil", *arguments])[1:]
    require(len(given) >= len(names), f"{' '.join(names[len(given) :])} is missing; see --help")
    extra = [] if many else given[len(names) :]
    require(not extra, f"unexpected argument {' '.join(extra)}; see --help")
    require(all(given), "an argument is empty")
    return given


def with_model(
    values: flags.FlagValues,
    arguments: list[str],
    *names: str,
    many: bool = False,
    embeds: bool = False,
) -> list[str]:
    """Does what `positional` does for a command that needs --model, and starts JAX.

    Only a command that `embeds` images takes a GPU, and no more of its memory than it needs. None
    takes a TPU, where one worker of a pod would wait for all the others.
    """
    flags.DEFINE_string("model", None, "The model's folder. Required.", flag_values=values)
    given = positional(values, arguments, *names, many=many)
    require(values.model, "--model=DIR is missing")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    start_jax(accelerator=embeds and not importlib.util.find_spec("libtpu"))
    return given


def define_data_dir(values: flags.FlagValues) -> None:
    default = os.environ.get("FSCIL_DATA_DIR") or str(platformdirs.user_cache_path("fscil-jax"))
    about = "Where data sets are read and downloaded; $FSCIL_DATA_DIR sets it too."
    flags.DEFINE_string("data_dir", default, about, flag_values=values)


def define_table_format(values: flags.FlagValues) -> None:
    styles = ["markdown", "csv", "latex"]
    flags.DEFINE_enum("format", styles[0], styles, "Of the tables.", flag_values=values)


def data_dir(values: flags.FlagValues) -> pathlib.Path:
    require(values.data_dir, "--data_dir must not be empty")
    return expanded(values.data_dir)


def start_jax(accelerator: bool = True) -> None:
    """Switches on the compilation cache, and hides warnings that a user can do nothing about."""
    if "jax" not in sys.modules:
        # JAX's modules hold no garbage, and searching them for some would take a third of a second.
        gc.disable()
        importlib.import_module("fscil_jax.api")
        gc.freeze()
        gc.enable()
    from fscil_jax import hardware

    hardware.configure(accelerator)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # Odd metadata in files that decode well.


def note(text: str) -> None:
    """Prints to stderr, which leaves stdout to the results."""
    print(text, file=sys.stderr)
