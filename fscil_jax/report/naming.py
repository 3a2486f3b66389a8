"""Short names for runs, made of the settings that tell them apart."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from fscil_jax.storage import runs

LONGEST = 60  # Characters of a name that is made of settings.


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Returns each setting's value as text, by the dotted name that its flag has."""
    flat: dict[str, str] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = _as_text(value)
    return flat


def differing(settings: Sequence[Mapping[str, str]]) -> set[str]:
    """Returns the settings with two values. Only the runs that have a setting count for it."""
    values = collections.defaultdict(set)
    for one in settings:
        for key, value in one.items():
            values[key].add(value)
    return {key for key, seen in values.items() if len(seen) > 1}


def names(
    settings: Sequence[Mapping[str, str]],
    folders: Sequence[Sequence[epath.Path]],
    across_tables: set[str],
) -> list[str]:
    """Returns a distinct name for each group of runs in a table, given its settings and folders.

    The names also hold the settings that differ `across_tables`, if they are short enough.
    """
    by_folder = _folder_names(folders)
    if len(folders) == 1 and (sweep := runs.home(folders[0][0])) != folders[0][0]:
        by_folder = [sweep.name]
    for keys in (across_tables, differing(settings)):
        found = [", ".join(f"{k}={v}" for k, v in one.items() if k in keys) for one in settings]
        if all(0 < len(name) <= LONGEST for name in found):
            counts = collections.Counter(found)
            pairs = zip(found, by_folder, strict=True)
            return [name if counts[name] == 1 else f"{name} ({folder})" for name, folder in pairs]
    return by_folder


def _folder_names(folders: Sequence[Sequence[epath.Path]]) -> list[str]:
    """Returns the shortest ends of the groups' first paths that differ."""
    paths = [group[0].resolve().parts for group in folders]
    for length in range(1, max(map(len, paths)) + 1):
        ends = [str(epath.Path(*parts[-length:])) for parts in paths]
        if len(set(ends)) == len(set(paths)):
            break
    more = [f" and {len(group) - 1} more" if group[1:] else "" for group in folders]
    return [end + others for end, others in zip(ends, more, strict=True)]


def _as_text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({','.join(map(_as_text, value))})"
    return '""' if value == "" else str(value)
