"""The frame of an HTML page that is one file, with no scripts and nothing to fetch."""

import html
from collections.abc import Iterable

from fscil_jax.tables import Table, as_html

_START = '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em;
       color: #222; background: white }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600; white-space: nowrap }
th, td { padding: .2em .7em; border-bottom: 1px solid #ddd; text-align: left }
div { overflow-x: auto }
img { max-width: 100% }
"""


def page(title: str, parts: Iterable[str], style: str = "") -> str:
    """Returns the page around pieces of HTML."""
    return (
        f'{_START}<meta name="viewport" content="width=device-width">'
        f"<title>fscil-jax: {html.escape(title)}</title>"
        f"<style>{_STYLE}{style}</style></head><body>\n" + "\n".join(parts) + "\n</body></html>\n"
    )


def text(words: str) -> str:
    return f"<p>{html.escape(words)}</p>"


def table(content: Table) -> str:
    return f"<div>{as_html(content)}</div>" if content.rows else ""
