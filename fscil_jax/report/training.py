"""The curves of `metrics.jsonl`. Importing this module loads Matplotlib."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np

from fscil_jax.errors import printable
from fscil_jax.report import drawing

Rows = Sequence[dict[str, Any]]
# Each panel's curves, by their names in a row and in the legend. Any other name gets its own panel.
_PANELS = {
    "Loss": {"loss": ""},
    "Accuracy, %": {"accuracy": "training", "held_out_accuracy": "held out"},
    "Learning rate": {"learning_rate": ""},
    "Images per second": {"images_per_second": ""},
}
_KNOWN = {"stage", "step", "epoch", *(name for curves in _PANELS.values() for name in curves)}


@matplotlib.rc_context({**drawing.STYLE, "font.size": 9})
def by_stage(rows: Rows) -> dict[str, str]:
    """Returns an SVG figure for each stage that logged a number."""
    stages = dict.fromkeys(row["stage"] for row in rows)
    figures = {stage: _figure([row for row in rows if row["stage"] == stage]) for stage in stages}
    return {stage: figure for stage, figure in figures.items() if figure}


def _figure(rows: Rows) -> str:
    others = dict.fromkeys(name for row in rows for name in row if name not in _KNOWN)
    panels = [*_PANELS.items(), *((printable(name).capitalize(), {name: ""}) for name in others)]
    panels = [(title, curves) for title, curves in panels if any(_has(rows, n) for n in curves)]
    if not panels:
        return ""
    unit, x = _progress(rows)
    figure, all_axes = drawing.grid(len(panels), across=4, each=(2.3, 2.1), sharex=True)
    for axes, (title, curves) in zip(all_axes, panels, strict=True):
        for number, (name, label) in enumerate(curves.items()):
            y = _column(rows, name)
            if count := (known := np.isfinite(y)).sum():
                marker = "." if count < 20 else ""
                axes.plot(x[known], y[known], marker=marker, color=f"C{number}", label=label)
        axes.set(xlabel=unit, ylabel=title)
        axes.tick_params(labelbottom=True)
        if "images_per_second" in curves:
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        if len(curves) > 1:
            axes.legend(frameon=False)
    return drawing.svg(figure)


def _progress(rows: Rows) -> tuple[str, np.ndarray]:
    """Returns each row's epoch if the stage has epochs, and else its step."""
    steps, epochs = _column(rows, "step"), _column(rows, "epoch")
    known = np.isfinite(epochs)
    if known.all():
        return "Epoch", epochs
    if len(set(steps[known])) < 2:
        return "Step", steps
    line = np.polynomial.Polynomial.fit(steps[known], epochs[known], deg=1)
    return "Epoch", np.where(known, epochs, line(steps))


def _has(rows: Rows, name: str) -> bool:
    return bool(np.isfinite(_column(rows, name)).any())


def _column(rows: Rows, name: str) -> np.ndarray:
    """Returns NaN for a row without such a number."""
    values = (row.get(name) for row in rows)
    return np.array([x if isinstance(x, int | float) else np.nan for x in values], float)
