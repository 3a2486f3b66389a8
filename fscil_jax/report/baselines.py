"""Which row each row is compared with."""

from collections.abc import Sequence
from typing import NamedTuple

from fscil_jax.errors import UserError, require_choice
from fscil_jax.paths import resolved
from fscil_jax.report.grouping import Comparable, Group


class Baseline(NamedTuple):
    """What is None is the row's own."""

    group: Group | None
    method: str | None

    def __str__(self) -> str:
        run = self.group.name if self.group else "the same run"
        return f"{self.method or 'the same method'} in {run}"


def choose(tables: Sequence[Comparable], wanted: str) -> list[Baseline]:
    """Returns each table's baseline. `wanted` is "", a method, a run, or RUN:METHOD.

    A run is given by its name in the table or by its folder. A table that lacks it gets the
    default: `prototype` if it has one run, and else the same method in its first run.
    """
    found = [_find(table, wanted) if wanted else None for table in tables]
    if wanted and not any(found):
        methods = dict.fromkeys(m for table in tables for g in table.groups for m in g.methods)
        raise UserError(
            f"there is no baseline {wanted!r}; give a method ({', '.join(methods)}), a run's "
            f"folder or name (such as {tables[0].groups[0].name!r}), or RUN:METHOD"
        )
    return [baseline or _default(table) for baseline, table in zip(found, tables, strict=True)]


def _default(table: Comparable) -> Baseline:
    return Baseline(table.groups[0], None) if table.groups[1:] else Baseline(None, "prototype")


def _find(table: Comparable, wanted: str) -> Baseline | None:
    if any(wanted in group.methods for group in table.groups):
        return Baseline(None, wanted)
    if group := _group(table, wanted):
        return Baseline(group, None)
    run, _, method = wanted.rpartition(":")
    if run and (group := _group(table, run)):
        require_choice("the method of --baseline", method, group.methods)
        return Baseline(group, method)
    return None


def _group(table: Comparable, wanted: str) -> Group | None:
    path = resolved(wanted)
    named = (group for group in table.groups if group.name == wanted)
    placed = (g for g in table.groups if any(resolved(run.path) == path for run in g.given))
    return next(named, None) or next(placed, None)
