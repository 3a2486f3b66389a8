"""The `fscil` command. JAX is imported only once a command runs, so that help is quick."""

import contextlib
import inspect
import io
import logging
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from absl import flags
from absl import logging as absl_log

from fscil_jax import __version__
from fscil_jax.cli import asking, experiments, learning, parsing, settings
from fscil_jax.errors import Preempted, UserError, one_line, require_choice

_GROUPS: dict[str, dict[str, Any]] = {
    "Your own photos:": learning.COMMANDS | asking.COMMANDS,
    "Experiments:": experiments.COMMANDS,
}
COMMANDS = {name: command for group in _GROUPS.values() for name, command in group.items()}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    options = parsing.options(arguments)
    if not arguments or (arguments[0].startswith("-") and parsing.wants_help(arguments)):
        print(_overview())
        return 0
    if "--version" in options:
        print(f"fscil-jax {__version__}")
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class's name may be in any script.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        require_choice("the command", arguments[0], COMMANDS)
        with _logging():
            return COMMANDS[arguments[0]](arguments[1:]) or 0
    except parsing.HelpWanted as wanted:
        print(wanted.text(arguments[0], inspect.getdoc(COMMANDS[arguments[0]]) or ""))
        return 0
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        return 141
    except _explained_errors() as error:
        print("error:", one_line(error), file=sys.stderr)
        return 1
    except (KeyboardInterrupt, Preempted) as reason:
        again = "the same command" + ", without --fresh," * ("--fresh" in options)
        advice = f"{again} resumes or repeats it"
        if arguments[0] in learning.COMMANDS:  # A second undo, for one, would not be a repeat.
            advice = "fscil info shows whether the model was saved before that"
        print(f"\nstopped; {advice}", file=sys.stderr)
        return 143 if isinstance(reason, Preempted) else 130


def _explained_errors() -> tuple[type[Exception], ...]:
    """Returns the errors that need no traceback, with a bucket's if one has been opened."""
    client = sys.modules.get("gcsfs.retry")
    of_buckets = (client.HttpError, *client.RETRIABLE_EXCEPTIONS) if client else ()
    return UserError, flags.Error, OSError, *of_buckets


def _overview() -> str:
    lines = ["Few-shot class-incremental learning in JAX."]
    for title, commands in _GROUPS.items():
        lines += ["", title]
        for name, command in commands.items():
            lines.append(f"  fscil {name:9} " + (command.__doc__ or "").partition("\n")[0])
    lines += ["", textwrap.fill(f"Shipped experiments: {', '.join(settings.shipped())}", 100)]
    return "\n".join(
        [*lines, "", "fscil COMMAND --help lists its flags; fscil --version the version."]
    )


@contextlib.contextmanager
def _logging() -> Iterator[None]:
    """Shows this package's progress on stderr, and no other library's."""
    log, handler = logging.getLogger("fscil_jax"), logging.StreamHandler()
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    # These log a traceback for each error that they raise. The first is Orbax's.
    noisy = absl_log.get_absl_logger(), logging.getLogger("gcsfs")
    for logger in noisy:
        logger.disabled = True
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
        for logger in noisy:
            logger.disabled = False
