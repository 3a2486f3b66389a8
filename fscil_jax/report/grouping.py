"""Runs, sorted into one table per protocol and one group per experiment."""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from fscil_jax.report import naming, summary
from fscil_jax.report.published import PaperRow
from fscil_jax.report.scores import Run, have_same_scores


class Group(NamedTuple):
    """Runs that differ only in `config.seed`. Each of their methods is a row."""

    name: str
    seeds: dict[int, Run]
    given: Sequence[Run]  # With the copies, which count once.

    @property
    def methods(self) -> list[str]:
        return list(self.given[0].methods)


class Comparable(NamedTuple):
    """Runs on the same split, whose encoders have the same kind of start."""

    title: str
    groups: list[Group]
    papers: list[PaperRow]
    has_conflict: bool  # Some runs have the same settings and seed, but other results.

    @property
    def first(self) -> Run:
        return self.groups[0].given[0]


def comparable(runs: Sequence[Run]) -> list[Comparable]:
    """Returns the runs of each table, in the order in which they were given."""
    # A cap on the training images can lower the overlap, but makes no other protocol.
    tables = _by(runs, lambda r: (summary.split_line(r.split | {"overlap": 0}), r.start, r.classes))
    # Titles name the data and the start, but not such settings as `data.shots`. Rows must do that.
    differing = {}
    for alike in _by(runs, _in_title):
        differing[_in_title(alike[0])] = naming.differing([run.settings for run in alike])
    return [_table(table, differing[_in_title(table[0])]) for table in tables]


def _in_title(run: Run) -> tuple[str, bool, str]:
    return run.split["data"], bool(run.split["validation"]), run.start


def _table(runs: Sequence[Run], differing: set[str]) -> Comparable:
    experiments = _by(runs, lambda run: (run.experiment, *run.methods))
    parts = [part for experiment in experiments for part in _without_conflicts(experiment)]
    seeds = [_by_seed(part) for part in parts]
    folders = [[run.path for run in group.values()] for group in seeds]
    names = naming.names([part[0].settings for part in parts], folders, differing)
    worst = max(runs, key=lambda run: run.split["overlap"])
    return Comparable(
        title=f"{worst.protocol}, {worst.start}",
        groups=[Group(*group) for group in zip(names, seeds, parts, strict=True)],
        papers=list(dict.fromkeys(paper for run in runs for paper in run.papers)),
        has_conflict=len(parts) > len(experiments),
    )


def _without_conflicts(runs: list[Run]) -> list[list[Run]]:
    """Splits runs of one experiment until no seed has two results.

    Other code made such runs. Those that share a parent folder are taken to share their code;
    if that does not settle it, each run stands alone.
    """
    if _agree(runs):
        return [runs]
    parts = []
    for neighbours in _by(runs, lambda run: run.path.resolve().parent):
        parts += [neighbours] if _agree(neighbours) else _by(neighbours, lambda r: r.path.resolve())
    return parts


def _agree(runs: Sequence[Run]) -> bool:
    kept = _by_seed(runs)
    return all(have_same_scores(run, kept[run.seed]) for run in runs)


def _by_seed(runs: Sequence[Run]) -> dict[int, Run]:
    """Returns one run per seed: the first, unless only a later one kept each draw."""

    def has_draws(run: Run) -> bool:
        return all(scores.draws is not None for scores in run.methods.values())

    return {same[0].seed: max(same, key=has_draws) for same in _by(runs, lambda run: run.seed)}


def _by(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> list[list[Run]]:
    groups = collections.defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())
