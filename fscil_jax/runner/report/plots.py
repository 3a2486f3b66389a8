"""Figures, as SVG text. Importing this module loads Matplotlib."""

import io
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import colors, ticker
from matplotlib.figure import Figure

from fscil_jax.errors import printable
from fscil_jax.runner.report.published import PaperRow

Methods = dict[str, dict[str, Any]]  # The "methods" of `results.json`.
_COLOURS = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])


def sessions(methods: Methods, published: Sequence[PaperRow] = ()) -> str:
    """Returns each method's accuracy by session, over a band of the draws' deviation."""
    figure, (axes,) = _figure(1, (8, 4.2))
    for (name, method), colour in zip(methods.items(), itertools.cycle(_COLOURS), strict=False):
        classes, draws = _column(method, "classes"), method["draws"]
        axes.plot(classes, _column(method, "accuracy"), ".-", color=colour, label=name)
        if draws["count"]:
            mean, std = np.array(draws["sessions_mean"]), np.array(draws["sessions_std"])
            axes.fill_between(classes, mean - std, mean + std, color=colour, alpha=0.2, linewidth=0)
    for row, style in zip((r for r in published if r.sessions), ("--", ":"), strict=False):
        axes.plot(classes, row.sessions, style, color="black", label=f"{row.name} (published)")
    axes.set(xlabel="Classes seen", ylabel="Accuracy, %")
    figure.legend(loc="outside right center", frameon=False)
    return _svg(figure)


def base_and_novel(methods: Methods) -> str:
    """Returns the accuracies on base and on novel classes by session, side by side."""
    figure, panels = _figure(2, (8, 3.2), sharey=True, sharex=True)
    for axes, key in zip(panels, ("base", "novel"), strict=True):
        for (name, method), colour in zip(methods.items(), itertools.cycle(_COLOURS), strict=False):
            label = name if key == "base" else None
            axes.plot(
                _column(method, "classes"), _column(method, key), ".-", color=colour, label=label
            )
        axes.set(xlabel="Classes seen", title=f"{key.title()} classes")
    panels[0].set(ylabel="Accuracy, %")
    figure.legend(loc="outside right center", frameon=False)
    return _svg(figure)


def confusion(counts: np.ndarray, base_classes: int) -> str:
    """Returns the share of each class's test images that went to each class."""
    figure, (axes,) = _figure(1, (6, 5))
    shares, scale = 100 * counts / counts.sum(1, keepdims=True), colors.PowerNorm(0.5, 0, 100)
    image = axes.imshow(shares, cmap="Blues", norm=scale, interpolation="none")
    for line in (axes.axhline, axes.axvline):
        line(base_classes - 0.5, color="tab:red", linewidth=0.8)
    axes.set(xlabel="Predicted class, in order of arrival", ylabel="True class")
    axes.grid(False)
    figure.colorbar(image, label="Share of the true class, %")
    return _svg(figure)


def losses(rows: Sequence[dict[str, Any]]) -> str:
    """Returns one panel for each stage in the rows of `metrics.jsonl`."""
    stages = list(dict.fromkeys(row["stage"] for row in rows))
    across = min(3, len(stages))
    down = -(-len(stages) // across)
    figure, panels = _figure(across, (2.7 * across, 2.3 * down), nrows=down)
    for axes, stage in zip(panels, stages, strict=False):
        own = [row for row in rows if row["stage"] == stage]
        names = [name for name in own[0] if name not in ("stage", "step")]
        shown = ["loss"] if "loss" in names else names  # A task names its own metrics.
        for name in shown:
            points = np.array([(row["step"], row[name]) for row in own])
            axes.plot(*points.T, marker="." if len(points) < 20 else "")
        axes.set(title=stage, xlabel="Step")
        axes.set_ylabel(printable(", ".join(shown)).capitalize(), parse_math=False)
    for axes in panels[len(stages) :]:
        axes.remove()
    return _svg(figure)


def feature_map(
    images: np.ndarray,
    labels: np.ndarray,
    names: Sequence[str],
    markers: dict[str, tuple[np.ndarray, str]],
) -> str:
    """Returns 2-D points by class, under named groups of triangles with a colour each."""
    figure, (axes,) = _figure(1, (8, 5.5))
    for label, (name, colour) in enumerate(zip(names, itertools.cycle(_COLOURS), strict=False)):
        axes.scatter(*images[labels == label].T, s=8, color=colour, label=f" {printable(name)}")
    for name, (points, fill) in markers.items():
        axes.scatter(*points.T, s=70, marker="^", color=fill, edgecolor="black", label=name)
    axes.set(xticks=[], yticks=[])
    for text in figure.legend(loc="outside right center", frameon=False).get_texts():
        text.set_parse_math(False)
    return _svg(figure)


def _column(method: dict[str, Any], key: str) -> np.ndarray:
    return np.array([session[key] for session in method["sessions"]], float)


def _figure(across: int, size: tuple[float, float], **options: Any) -> tuple[Figure, Any]:
    figure = Figure(size, layout="constrained")
    panels = figure.subplots(ncols=across, squeeze=False, **options).ravel()
    for axes in panels:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return figure, panels


def _svg(figure: Figure) -> str:
    file, style = io.StringIO(), {"svg.fonttype": "none", "svg.hashsalt": "fscil-jax"}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        # Text stays text, so the viewer's fonts draw the scripts that Matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()
