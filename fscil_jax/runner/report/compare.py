"""Several runs in one table. Runs that differ only in `config.seed` share a row."""

import collections
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from fscil_jax.hashing import fingerprint
from fscil_jax.runner.report import published, summary
from fscil_jax.storage.workdir import Finished
from fscil_jax.tables import RENDERERS, Table, as_csv

_COLUMNS = ("First", "Last", "Average", "Base", "Novel", "Harmonic")
Figures = list[tuple[float, float | None]]  # Each column's mean, and its deviation over seeds.


def render(runs: Sequence[Finished], style: str) -> str:
    """Returns one table per split, with pretrained encoders apart; in CSV, one with that column."""
    groups: dict[tuple[str, str], list[Finished]] = collections.defaultdict(list)
    for run in runs:
        start = "pretrained" if published.pretrained_networks(run.results) else "from scratch"
        # A cap on the training images can lower the overlap, but makes no other protocol.
        groups[summary.split_line(run.results["split"] | {"overlap": 0}), start].append(run)
    protocols = {}
    for (_, start), group in groups.items():
        split = max((run.results["split"] for run in group), key=lambda s: s.get("overlap", 0))
        protocols[f"{summary.split_line(split)}, {start}"] = group
    names = ["Run", "Method", "Seeds"]
    if style == "csv":
        header = ["Protocol", *names, *(c + end for c in _COLUMNS for end in ("", " std"))]
        rows = [
            [title, *row, *(value for pair in figures for value in pair)]
            for title, group in protocols.items()
            for row, figures in _rows(group)
        ]
        return as_csv(Table("", header, rows))

    def table(title: str) -> Table:
        rows = [
            [*row, *(summary.with_deviation(*f) for f in fs)] for row, fs in _rows(protocols[title])
        ]
        return Table(title, [*names, *_COLUMNS], rows)

    return "\n\n".join(RENDERERS[style](table(title)) for title in protocols)


def _rows(runs: Sequence[Finished]) -> Iterator[tuple[list[Any], Figures]]:
    by_settings: dict[str, dict[int, Finished]] = collections.defaultdict(dict)
    for run in runs:  # A seed that is given twice counts once.
        key = fingerprint({**run.settings, "seed": None}, run.data_sha256)
        by_settings[key].setdefault(run.settings["seed"], run)
    groups = [list(seeds.values()) for seeds in by_settings.values()]
    folders = collections.Counter(group[0].path.resolve().name for group in groups)
    for group in groups:
        path = group[0].path.resolve()
        name = path.name if folders[path.name] == 1 else str(group[0].path)
        name += f" and {len(group) - 1} more" if group[1:] else ""
        for method in group[0].results["methods"]:
            columns = zip(*(_figures(run.results["methods"][method]) for run in group), strict=True)
            figures = [
                (statistics.fmean(values), statistics.stdev(values) if group[1:] else None)
                for values in columns
            ]
            yield [name, method, len(group)], figures


def _figures(method: dict[str, Any]) -> list[float]:
    first, *_, last = method["sessions"]
    overall = first["accuracy"], method["last"], method["average"]
    return [*overall, last["base"], last["novel"], last["harmonic"]]
