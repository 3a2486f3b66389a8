"""A comparison's rows as tables: one to read for each protocol, or one for a program."""

from collections.abc import Sequence
from typing import Any

from fscil_jax.report.pairing import CONFIDENCE, Gain
from fscil_jax.report.rows import Comparison, Mean, Row
from fscil_jax.report.scores import PAIRED
from fscil_jax.report.summary import with_deviation
from fscil_jax.tables import Table

_OWN_SHOTS = ("First", "Last", "Average", "Base", "Novel", "Harmonic", "PD")
_OVER_DRAWS = tuple(f"{name} over draws" for name in PAIRED)
_UNITS = {
    "seeds": "Over seeds, each seed's mean difference is one observation.",
    "draws": "Over draws, the rows share one seed, so the interval ignores the noise of training.",
}
CONFLICT = (
    "Some runs have the same settings and seed but different results, so other code or hardware "
    "made them. They have separate rows."
)
Cells = dict[str, Any]  # By column.


def for_reading(comparison: Comparison, sessions: bool, draws: bool) -> Table:
    """Returns a table whose cells hold a figure with its deviation or interval."""

    def cells(row: Row) -> Cells:
        found = _names(row)
        if sessions:
            # As in the papers, and to fit a page, only the last session has its deviation.
            *earlier, last = _padded(row.sessions, len(comparison.runs.first.classes))
            values = [*(mean.value for mean in earlier), with_deviation(*last)]
            found |= {str(session): value for session, value in enumerate(values)}
        names = (("Average", "PD") if sessions else _OWN_SHOTS) + (_OVER_DRAWS if draws else ())
        found |= {name: with_deviation(*row.figures.get(name, Mean())) for name in names}
        if draws:
            found |= {f"{n} gain": _with_interval(*gain) for n, gain in _gains(row.gain).items()}
            found["Paired over"] = row.gain and _unit(row.gain)
        return found

    table = _table(comparison.runs.title, [cells(row) for row in comparison.rows])
    return table._replace(notes=_notes(comparison, draws))


def for_programs(comparisons: Sequence[Comparison], sessions: bool, draws: bool) -> Table:
    """Returns one table of all protocols, with one number in a cell."""
    longest = max(len(comparison.runs.first.classes) for comparison in comparisons)

    def cells(protocol: str, row: Row) -> Cells:
        names = _OWN_SHOTS + (_OVER_DRAWS if draws else ())
        means = {name: row.figures.get(name, Mean()) for name in names}
        if sessions:
            means |= {f"Session {i}": x for i, x in enumerate(_padded(row.sessions, longest))}
        found = {"Protocol": protocol, **_names(row)}
        for name, mean in means.items():
            found |= {name: mean.value, f"{name} std": mean.deviation}
        if draws:
            for name, (gain, low, high) in _gains(row.gain).items():
                found |= {f"{name} gain": gain, f"{name} gain low": low, f"{name} gain high": high}
            found["Baseline"] = row.baseline
            found["Paired over"] = row.gain and row.gain.over
            found["Pairs"] = row.gain and row.gain.pairs
        return found

    return _table("", [cells(c.runs.title, row) for c in comparisons for row in c.rows])


def _table(title: str, rows: Sequence[Cells]) -> Table:
    return Table(title, list(rows[0]), [list(row.values()) for row in rows])


def _names(row: Row) -> Cells:
    return {"Run": row.run, "Method": row.method, "Seeds": row.seeds}


def _padded(sessions: list[Mean], length: int) -> list[Mean]:
    return (sessions + [Mean()] * length)[:length]


def _gains(gain: Gain | None) -> dict[str, tuple[Any, Any, Any]]:
    """Returns each figure's gain, and the ends of its interval. What is unknown is None."""
    if gain is None or gain.mean is None:
        return dict.fromkeys(PAIRED, (None, None, None))
    ends = [[None] * len(PAIRED)] * 2
    if gain.margin is not None:
        ends = [(gain.mean - gain.margin).tolist(), (gain.mean + gain.margin).tolist()]
    return dict(zip(PAIRED, zip(gain.mean.tolist(), *ends, strict=True), strict=True))


def _with_interval(gain: float | None, low: float | None, high: float | None) -> str | None:
    if gain is None:
        return None
    return f"{gain:+z.2f}" + ("" if low is None else f" ({low:z.2f}, {high:z.2f})")


def _unit(gain: Gain) -> str:
    if gain.pairs is None:
        return gain.over
    return "1 draw" if gain.pairs == 1 else f"{gain.pairs} {gain.over}"


def _notes(comparison: Comparison, draws: bool) -> list[str]:
    """Returns what a reader must know about this table's figures."""
    rows = comparison.rows
    notes = ["Accuracy in per cent, with the split's own shots. PD is the drop from first to last."]
    if any(row.seeds and row.seeds > 1 for row in rows):
        notes.append("± is the sample standard deviation over seeds.")
    if draws and any(row.baseline for row in rows):
        notes.append(
            f"A gain is the mean difference from {comparison.baseline}, on the same random draws "
            f"of the shots, with its {CONFIDENCE:.0%} confidence interval (Student's t)."
        )
        used = {row.gain.over for row in rows if row.gain}
        notes += [note for unit, note in _UNITS.items() if unit in used]
    if comparison.runs.papers:
        notes.append("Published rows are the papers' own figures, not measured here.")
    if comparison.runs.has_conflict:
        notes.append(CONFLICT)
    return notes
