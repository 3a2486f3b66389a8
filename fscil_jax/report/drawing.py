"""What all figures share: their style, panels and files. This module loads Matplotlib."""

import io
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager, text, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

STYLE: Any = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "text.usetex": False,
    "svg.fonttype": "none",  # Text stays text, and the viewer's fonts draw every script.
    "svg.hashsalt": "fscil-jax",  # The same figure gives the same file.
    "pdf.fonttype": 42,  # Embedded TrueType. Publishers refuse the default, Type 3.
}
PUBLISHED = ("--", ":", "-.")  # The lines of published rows.
_NO_DATES: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def grid(
    count: int, across: int, each: tuple[float, float], **options: Any
) -> tuple[Figure, list[Axes]]:
    """Returns a figure of `count` panels, at most `across` in a row. `each` is one's inches."""
    across = min(across, count)
    down = -(-count // across)
    figure = Figure((each[0] * across, each[1] * down), layout="constrained")
    panels = list(figure.subplots(down, across, squeeze=False, **options).ravel())
    for axes in panels:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    for axes in panels[count:]:
        axes.remove()
    return figure, panels[:count]


def band(axes: Axes, x: Any, mean: Any, deviation: Any, colour: Any) -> None:
    """Shades one deviation on either side of the mean."""
    low, high = np.subtract(mean, deviation), np.add(mean, deviation)
    axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)


def encoded(figure: Figure, kind: str) -> bytes:
    """Returns the figure as an "svg" or "pdf" file."""
    if kind == "pdf":
        _add_fonts(figure.findobj(text.Text))
    file = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format=kind, metadata={"Creator": None, **_NO_DATES[kind]})
    return file.getvalue()


def svg(figure: Figure) -> str:
    """Returns the figure as SVG text."""
    return encoded(figure, "svg").decode()


def _add_fonts(texts: Sequence[text.Text]) -> None:
    """Lets installed fonts draw the characters that Matplotlib's own font lacks."""
    missing = {ord(letter) for one in texts for letter in one.get_text() if letter != "\n"}
    fonts = [f for f in font_manager.fontManager.ttflist if (f.style, f.weight) == ("normal", 400)]
    files = {font.name: font.fname for font in fonts if "Last Resort" not in font.name}  # Boxes.
    families = []
    for family in ["DejaVu Sans", *sorted(files)]:
        if missing and (drawn := missing & _characters(files[family])):
            families.append(family)
            missing -= drawn
    for one in texts:
        one.set_fontfamily(families)
    if missing:
        letters = "".join(map(chr, sorted(missing)))
        logging.getLogger("fscil_jax").warning(
            "no installed font has %s, so the PDF shows boxes; an SVG keeps them", letters
        )


def _characters(file: str) -> set[int]:
    try:
        return set(font_manager.get_font(file).get_charmap())
    except (OSError, RuntimeError):  # Matplotlib's list of fonts may be out of date.
        return set()
