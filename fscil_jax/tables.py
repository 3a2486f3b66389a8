"""Tables in each output format. Whatever text a cell holds stays text."""

import csv
import html
import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import tabulate

from fscil_jax.errors import printable


class Table(NamedTuple):
    """Cells are text, numbers, or None where a value does not apply."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    decimals: int = 2


def as_text(table: Table) -> str:
    """Returns the table for a terminal."""
    return "\n".join(filter(None, [printable(table.title), _laid_out(table, "simple")]))


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*|<>\[\]$~&]|\b_|_\b", r"\\\g<0>", text)

    return f"{escaped(printable(table.title))}\n\n{_laid_out(table, 'pipe', escaped)}"


def as_latex(table: Table) -> str:
    body = _laid_out(table, "latex_booktabs").replace("±", r"$\pm$")
    return f"% {printable(table.title)}\n{body}"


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


def _laid_out(table: Table, style: str, escaped: Any = str) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, str):
            return escaped(printable(value))
        if isinstance(value, float):
            return f"{value:.{table.decimals}f}"
        return "-" if value is None else str(value)

    def is_text(column: Sequence[Any]) -> bool:
        return any(isinstance(value, str) and "±" not in value for value in column)

    rows = [[cell(value) for value in row] for row in table.rows]
    aligns = ["left" if is_text(column) else "right" for column in zip(*table.rows, strict=True)]
    header = [cell(name) for name in table.header]
    return str(tabulate.tabulate(rows, header, style, disable_numparse=True, colalign=aligns))
