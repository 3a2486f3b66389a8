"""Figures, as SVG text. Importing this module loads Matplotlib."""

import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fscil_jax.errors import printable
from fscil_jax.report import drawing
from fscil_jax.report.published import PaperRow

Methods = dict[str, dict[str, Any]]  # The "methods" of `results.json`.
_COLOURS = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])


@matplotlib.rc_context(drawing.STYLE)
def sessions(methods: Methods, published: Sequence[PaperRow] = ()) -> str:
    """Returns each method's accuracy by session, over a band of the draws' deviation."""
    figure, (axes,) = drawing.grid(1, 1, (8, 4.2))
    for (name, method), colour in zip(methods.items(), itertools.cycle(_COLOURS), strict=False):
        classes, draws = _column(method, "classes"), method["draws"]
        axes.plot(classes, _column(method, "accuracy"), ".-", color=colour, label=name)
        if draws["count"]:
            drawing.band(axes, classes, draws["sessions_mean"], draws["sessions_std"], colour)
    for row, style in zip((r for r in published if r.sessions), drawing.PUBLISHED, strict=False):
        axes.plot(classes, row.sessions, style, color="black", label=f"{row.name} (published)")
    axes.set(xlabel="Classes seen", ylabel="Accuracy, %")
    _legend(figure, axes)
    return drawing.svg(figure)


@matplotlib.rc_context(drawing.STYLE)
def base_and_novel(methods: Methods) -> str:
    """Returns the accuracies on base and on novel classes by session, side by side."""
    figure, panels = drawing.grid(2, 2, (4, 3.2), sharey=True, sharex=True)
    for axes, key in zip(panels, ("base", "novel"), strict=True):
        for (name, method), colour in zip(methods.items(), itertools.cycle(_COLOURS), strict=False):
            axes.plot(
                _column(method, "classes"), _column(method, key), ".-", color=colour, label=name
            )
        axes.set(xlabel="Classes seen", title=f"{key.title()} classes")
    panels[0].set(ylabel="Accuracy, %")
    _legend(figure, panels[0])
    return drawing.svg(figure)


def confusion(counts: np.ndarray, base_classes: int) -> str:
    """Returns the share of each class's test images that went to each class."""
    figure, (axes,) = drawing.grid(1, 1, (6, 5))
    shares, scale = 100 * counts / counts.sum(1, keepdims=True), colors.PowerNorm(0.5, 0, 100)
    image = axes.imshow(shares, cmap="Blues", norm=scale, interpolation="none")
    for line in (axes.axhline, axes.axvline):
        line(base_classes - 0.5, color="tab:red", linewidth=0.8)
    axes.set(xlabel="Predicted class, in order of arrival", ylabel="True class")
    axes.grid(False)
    figure.colorbar(image, label="Share of the true class, %")
    return drawing.svg(figure)


@matplotlib.rc_context(drawing.STYLE)
def feature_map(
    images: np.ndarray,
    labels: np.ndarray,
    names: Sequence[str],
    markers: dict[str, tuple[np.ndarray, str]],
) -> str:
    """Returns 2-D points by class, under named groups of triangles with a colour each."""
    figure, (axes,) = drawing.grid(1, 1, (8, 5.5))
    for label, (name, colour) in enumerate(zip(names, itertools.cycle(_COLOURS), strict=False)):
        x, y = images[labels == label].T
        axes.scatter(x, y, s=8, color=colour, label=printable(name))
    for name, (points, fill) in markers.items():
        x, y = points.T
        axes.scatter(x, y, s=70, marker="^", color=fill, edgecolor="black", label=name)
    axes.set(xticks=[], yticks=[])
    _legend(figure, axes)
    return drawing.svg(figure)


def _column(method: dict[str, Any], key: str) -> np.ndarray:
    return np.array([session[key] for session in method["sessions"]], float)


def _legend(figure: Figure, axes: Axes) -> None:
    """Lists all that has a label. Left to itself, Matplotlib skips names that start with `_`."""
    drawn = [*axes.lines, *axes.collections]
    named = [one for one in drawn if not str(one.get_label()).startswith("_child")]
    labels = [str(one.get_label()) for one in named]
    figure.legend(named, labels, loc="outside right center", frameon=False)
