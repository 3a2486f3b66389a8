"""Tables in each output format. Whatever text a cell holds stays text."""

import csv
import html
import io
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tabulate

from fscil_jax.errors import printable


class Table(NamedTuple):
    """Cells are text, numbers, or None where a value does not apply."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    decimals: int = 2
    notes: Sequence[str] = ()  # Sentences below a table in Markdown or LaTeX.


# A cell that holds a figure with its deviation or interval, such as "+1.20 (0.90, 1.50)".
_FIGURE = re.compile(r"[-+]?\d+\.\d+( ± \S+| \(-?[\d.]+, -?[\d.]+\))|[-+]\d+\.\d+")
_LATEX = {
    **{letter: "\\" + letter for letter in "&%$#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[*"},  # These would join the row's end before them.
    **{letter: f"${letter}$" for letter in "<>|"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "`": r"\`{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
}


def as_text(table: Table) -> str:
    """Returns the table for a terminal."""
    return "\n".join(filter(None, [printable(table.title), _laid_out(table, "simple")]))


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*|<>\[\]$~&]|\b_|_\b", r"\\\g<0>", text)

    notes = escaped(printable(" ".join(table.notes)))
    text = f"{escaped(printable(table.title))}\n\n{_laid_out(table, 'pipe', escaped)}"
    return f"{text}\n\n{notes}" if notes else text


def as_latex(table: Table) -> str:
    """Returns a `tabular` for the booktabs package. The title and the notes are comments."""

    def escaped(text: str) -> str:
        plain = text.translate(str.maketrans(_LATEX))
        if _FIGURE.fullmatch(text):
            return plain.replace("-", "$-$")
        return re.sub("-(?=-)", "-{}", plain)  # Two hyphens would become a dash.

    header, *rows = (" & ".join(row) + r" \\" for row in _cells(table, escaped))
    columns = "".join(side[0] for side in _alignments(table)) or "l" * len(table.header)
    lines = [f"% {printable(table.title)}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += [header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, *(f"% {printable(note)}" for note in table.notes)])


def as_html(table: Table) -> str:
    caption = f"<caption>{html.escape(printable(table.title))}</caption>"
    return _laid_out(table, "html").replace("<table>", f"<table>{caption}", 1)


def as_csv(table: Table) -> str:
    """A quote goes before text that a spreadsheet would run as a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            value = printable(value)
            return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
        return round(value, 4) if isinstance(value, float) else value

    file = io.StringIO()
    rows = ([cell(value) for value in row] for row in (table.header, *table.rows))
    csv.writer(file, lineterminator="\n").writerows(rows)
    return file.getvalue().removesuffix("\n")


RENDERERS = {"markdown": as_markdown, "csv": as_csv, "latex": as_latex}


def _laid_out(table: Table, style: str, escaped: Callable[[str], str] = str) -> str:
    (header, *rows), sides = _cells(table, escaped), _alignments(table)
    return str(tabulate.tabulate(rows, header, style, disable_numparse=True, colalign=sides))


def _cells(table: Table, escaped: Callable[[str], str]) -> list[list[str]]:
    """Returns the header and the rows as text."""

    def cell(value: Any) -> str:
        if isinstance(value, str):
            return escaped(printable(value))
        if isinstance(value, float):
            return escaped(f"{value:.{table.decimals}f}")
        return "-" if value is None else str(value)

    return [[cell(value) for value in row] for row in (table.header, *table.rows)]


def _alignments(table: Table) -> list[str]:
    def is_text(column: Sequence[Any]) -> bool:
        return any(isinstance(value, str) and not _FIGURE.fullmatch(value) for value in column)

    return ["left" if is_text(column) else "right" for column in zip(*table.rows, strict=True)]
