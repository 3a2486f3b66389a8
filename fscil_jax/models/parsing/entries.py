"""The entries of a JSON object that someone else wrote, each checked as it is read."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fscil_jax.errors import require

_MOST = 2**16  # Of any width or count.


class Entries(NamedTuple):
    """Values by key. A key that is absent reads as null."""

    values: Mapping[str, Any]

    @classmethod
    def of(cls, name: str, values: Any) -> "Entries":
        """Returns the entries of a JSON value, which must be an object."""
        require(isinstance(values, dict), f"its {name} must be a JSON object")
        return cls(values)

    def section(self, key: str) -> "Entries":
        """Returns the entries of a nested object, or none if it is absent."""
        return Entries.of(key, self.values.get(key) or {})

    def over(self, **defaults: Any) -> "Entries":
        """Returns these entries, with defaults for the keys that are absent."""
        return Entries({**defaults, **self.values})

    def check(self, key: str, holds: object, supported: str) -> Any:
        """Returns the key's value if the condition on it holds."""
        value = self.values.get(key)
        require(holds, f"its {key} is {json.dumps(value)}, and only {supported} is supported")
        return value

    def choice(self, key: str, choices: Iterable[Any]) -> Any:
        """Returns a value that is one of `choices`."""
        choices = list(choices)
        supported = " or ".join(map(json.dumps, choices))
        return self.check(key, self.values.get(key) in choices, supported)

    def flag(self, key: str) -> bool:
        """Returns true or false."""
        return bool(self.choice(key, (True, False)))

    def require_usual(self, **usual: Any) -> None:
        """Raises if one of these keys is there with another value."""
        for key, value in usual.items():
            self.over(**usual).choice(key, [value])

    def integer(self, key: str, low: int = 1) -> int:
        """Returns a width or a count."""
        holds = _is_integer(self.values.get(key), low)
        return self.check(key, holds, f"a whole number from {low} to {_MOST}")

    def integers(self, key: str) -> tuple[int, ...]:
        """Returns a list of widths or counts."""
        value = self.values.get(key)
        holds = isinstance(value, list | tuple) and value and all(map(_is_integer, value))
        return tuple(self.check(key, holds, "a list of positive whole numbers"))

    def side(self, key: str) -> int:
        """Returns the side of a square, given as one number, two, or a height and a width."""
        value = self.values.get(key)
        if isinstance(value, dict):
            value = [value.get("height"), value.get("width")]
        sides: list[Any] = list(value) if isinstance(value, list | tuple) and value else [value]
        first, *rest = sides
        self.check(key, _is_integer(first) and rest in ([], [first]), "a square")
        return first

    def number(self, key: str, high: float = _MOST) -> float:
        """Returns a positive number."""
        value = self.values.get(key)
        holds = _is_number(value) and 0 < self.values[key] <= high
        return float(self.check(key, holds, f"a number above 0 and up to {high}"))

    def channels(self, key: str, above: float = -math.inf) -> tuple[float, ...]:
        """Returns a number for each of red, green and blue, given as three or as one."""
        value = self.values.get(key)
        numbers: list[Any] = list(value) if isinstance(value, list | tuple) else [value] * 3
        holds = len(numbers) == 3 and all(_is_number(x) and x > above for x in numbers)
        self.check(key, holds, "a fitting number for each of three channels")
        return tuple(map(float, numbers))


def _is_integer(value: Any, low: int = 1) -> bool:
    return type(value) is int and low <= value <= _MOST


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _MOST
