"""Errors that a user can fix, and the checks of settings that raise them."""

import math
import re
from collections.abc import Collection


class UserError(Exception):
    """A problem with settings or files. The command line prints it as one line."""


class Preempted(BaseException):
    """The job was asked to stop, and has saved its state."""


def printable(text: str) -> str:
    """Returns `text` with escapes in place of the characters that would steer a terminal."""
    steering = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(steering, lambda match: ascii(match[0])[1:-1], text)


def one_line(error: object) -> str:
    """Returns an error's message as the command line prints it."""
    return printable(" ".join(str(error).split()))


def require(condition: object, message: str) -> None:
    """Raises `UserError(message)` unless `condition` holds."""
    if not condition:
        raise UserError(message)


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    """Raises unless the setting `name` has one of the given values."""
    require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}")


def require_range(settings: object, *names: str, low: float, high: float = math.inf) -> None:
    """Raises unless each named field of `settings` is finite and within [low, high]."""
    bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
    for name in names:
        value = getattr(settings, name)
        require(
            low <= value <= high and math.isfinite(value), f"{name} must be {bounds}, not {value}"
        )
