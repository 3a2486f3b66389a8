"""The papers' figure: accuracy by session across runs. Importing this module loads Matplotlib."""

import itertools
import pathlib
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes

from fscil_jax.errors import printable, require
from fscil_jax.report import drawing
from fscil_jax.report.rows import Comparison, Row

MOST = 30  # Curves in a panel.
_SIDE, _LINE, _LETTER = 3.4, 0.16, 0.062  # Inches: a paper's column, and the legend's text.
# Okabe and Ito's colours, which colour-blind readers can tell apart. With five markers, 35 curves
# differ, and neighbours also differ in grey print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#7F7F7F")
_MARKERS = "os^Dv"


@matplotlib.rc_context({**drawing.STYLE, "font.size": 8})
def save(comparisons: Sequence[Comparison], path: pathlib.Path) -> None:
    """Writes a PDF or SVG file with one panel per protocol."""
    curves = [{_label(row, c): row for row in c.rows if row.sessions} for c in comparisons]
    most = max(map(len, curves))
    advice = "choose fewer runs, or some methods with --methods"
    require(most <= MOST, f"the figure would have {most} curves in a panel; {advice}")
    measured = dict.fromkeys(label for one in curves for label, row in one.items() if row.seeds)
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
    looks = {
        label: {"color": c, "marker": m} for label, (c, m) in zip(measured, styles, strict=False)
    }

    longest = max(len(label) for one in curves for label in one)
    columns = 2 if longest <= 20 else 1  # Of the legends.
    size = max(_SIDE, 1.1 + _LETTER * longest), 2.9 + _LINE * -(-most // columns)
    figure, panels = drawing.grid(len(curves), across=3, each=size)
    for axes, comparison, rows in zip(panels, comparisons, curves, strict=True):
        _draw(axes, comparison, rows, looks, columns)
    for axes, title in zip(panels, _titles(comparisons), strict=True):
        axes.set_title(textwrap.fill(title, 46), fontsize="medium")
    path.write_bytes(drawing.encoded(figure, path.suffix[1:].lower()))


def _draw(
    axes: Axes,
    comparison: Comparison,
    rows: dict[str, Row],
    looks: dict[str, dict[str, Any]],
    columns: int,
) -> None:
    classes, dashes = comparison.runs.first.classes, itertools.cycle(drawing.PUBLISHED)
    lines = []
    for label, row in rows.items():
        look = looks[label] if row.seeds else {"color": "black", "linestyle": next(dashes)}
        accuracies: list[Any] = [mean.value for mean in row.sessions]
        lines += axes.plot(classes, accuracies, linewidth=1.1, markersize=3, **look)
        if row.band is not None:
            middle, deviation = row.band
            drawing.band(axes, classes, middle, deviation, look["color"])
    axes.set(xlabel="Classes seen", ylabel="Accuracy, %")
    if len(classes) <= 11:
        axes.set_xticks(classes)
    axes.legend(
        lines,
        list(rows),
        title=_bands(list(rows.values())),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=5,
        ncols=columns,
        frameon=False,
        fontsize="small",
        title_fontsize="small",
    )


def _titles(comparisons: Sequence[Comparison]) -> list[str]:
    """Returns the tables' titles, without the hash. Of equal ones, each names its only run."""
    titles = [re.sub(r", sha256 \w+", "", comparison.runs.title) for comparison in comparisons]
    return [
        f"{title}: {printable(c.runs.groups[0].name)}"
        if titles.count(title) > 1 and len(c.runs.groups) == 1
        else title
        for title, c in zip(titles, comparisons, strict=True)
    ]


def _label(row: Row, comparison: Comparison) -> str:
    if not row.seeds:
        return f"{row.method} (published)"
    is_alone = len(comparison.runs.groups) == 1
    return printable(row.method if is_alone else f"{row.method}, {row.run}")


def _bands(rows: Sequence[Row]) -> str:
    """Returns what the bands show."""
    units = {"draws" if row.seeds == 1 else "seeds" for row in rows if row.band is not None}
    if len(units) == 2:
        return "Bands: mean ± s.d. over seeds, or over one seed's draws"
    return f"Bands: mean ± s.d. over {units.pop()}" if units else ""
