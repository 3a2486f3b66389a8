"""What all commands share: absl flags that belong to one call, and a start-up of JAX."""

import os
import pathlib
import sys
import warnings
from collections.abc import Sequence

import platformdirs
from absl import flags

from fscil_jax.errors import require
from fscil_jax.paths import expanded


def positional(
    values: flags.FlagValues, arguments: Sequence[str], *names: str, many: bool = False
) -> list[str]:
    """Parses the flags, and returns one argument per name; with `many`, the last repeats."""
    given = values(["fscil", *arguments])[1:]
    require(len(given) >= len(names), f"{' '.join(names[len(given) :])} is missing; see --help")
    extra = [] if many else given[len(names) :]
    require(not extra, f"unexpected argument {' '.join(extra)}; see fscil --help")
    require(all(given), "an argument is empty")
    return given


def define_data_dir(values: flags.FlagValues) -> None:
    default = os.environ.get("FSCIL_DATA_DIR") or str(platformdirs.user_cache_path("fscil-jax"))
    flags.DEFINE_string("data_dir", default, "Data sets.", flag_values=values)


def data_dir(values: flags.FlagValues) -> pathlib.Path:
    require(values.data_dir, "--data_dir must not be empty")
    return expanded(values.data_dir)


def start_jax() -> None:
    """Switches on the compilation cache, and hides warnings that a user can do nothing about."""
    from fscil_jax import hardware

    hardware.configure()
    warnings.filterwarnings("ignore", module=r"PIL\.")  # Odd metadata in files that decode well.


def note(text: str) -> None:
    """Prints to stderr, which leaves stdout to the results."""
    print(text, file=sys.stderr)
