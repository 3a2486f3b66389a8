"""The rows of a comparison, as numbers. The tables and the figure both show these."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fscil_jax.report import pairing
from fscil_jax.report.baselines import Baseline
from fscil_jax.report.grouping import Comparable, Group
from fscil_jax.report.published import PaperRow


class Mean(NamedTuple):
    """A figure's mean over seeds, and its sample standard deviation if there are several."""

    value: float | None = None
    deviation: float | None = None


class Row(NamedTuple):
    """One method of a group of runs, or a paper's."""

    run: str
    method: str
    seeds: int | None  # None marks a published row.
    figures: dict[str, Mean]  # By column.
    sessions: list[Mean]
    band: np.ndarray | None = None  # The middle and half-width of the figure's band.
    baseline: str | None = None
    gain: pairing.Gain | None = None


class Comparison(NamedTuple):
    """The content of one table, and of one panel of the figure."""

    runs: Comparable
    baseline: Baseline
    rows: list[Row]


def comparison(runs: Comparable, baseline: Baseline, methods: Sequence[str]) -> Comparison:
    """Returns the measured rows of `methods`, or of all if it is empty; then the published ones."""
    measured = [
        _measured(group, method, baseline)
        for group in runs.groups
        for method in methods or group.methods
        if method in group.methods
    ]
    papers = [_published(paper) for paper in runs.papers] if measured else []
    return Comparison(runs, baseline, measured + papers)


def _measured(group: Group, method: str, baseline: Baseline) -> Row:
    scores = [run.methods[method] for run in group.seeds.values()]
    names = [name for name in scores[0].figures if all(name in s.figures for s in scores)]
    figures = _means([[s.figures[name] for name in names] for s in scores])
    sessions = _means([s.sessions for s in scores])
    other, other_method = baseline.group or group, baseline.method or method
    against = None
    if other_method not in other.methods:
        gain = pairing.Gain("not paired: no baseline")
    elif other is group and other_method == method:
        gain = pairing.Gain("baseline")
    else:
        gain = pairing.gain(group.seeds, method, other.seeds, other_method)
        against = f"{other.name}:{other_method}"
    return Row(
        run=group.name,
        method=method,
        seeds=len(scores),
        figures=dict(zip(names, figures, strict=True)),
        sessions=sessions,
        band=np.array(sessions).T if scores[1:] else scores[0].band,
        baseline=against,
        gain=gain,
    )


def _published(paper: PaperRow) -> Row:
    figures = {"Average": Mean(paper.average)}
    if paper.sessions:
        first, last = paper.sessions[0], paper.sessions[-1]
        figures |= {"First": Mean(first), "Last": Mean(last), "PD": Mean(first - last)}
    return Row("published", paper.name, None, figures, [Mean(x) for x in paper.sessions])


def _means(by_seed: Sequence[Sequence[float] | np.ndarray]) -> list[Mean]:
    """Returns the mean of each column."""
    values = np.array(by_seed)
    if len(values) == 1:
        return [Mean(value) for value in values[0].tolist()]
    return list(map(Mean, values.mean(0).tolist(), values.std(0, ddof=1).tolist()))
