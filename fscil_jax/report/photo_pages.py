"""The results of `evaluate` and `audit`, as tables for the terminal and as pages."""

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fscil_jax.errors import printable
from fscil_jax.report import document, gallery
from fscil_jax.report.gallery import Card, Page
from fscil_jax.tables import Table

if TYPE_CHECKING:
    from fscil_jax.api.asking import Evaluation
    from fscil_jax.api.auditing import Audit

_LISTED = 20  # Files in a table.
_SETS, _OF_A_SET = 40, 10  # Sets of duplicates on a page, and photos of each.


def evaluation_tables(result: "Evaluation") -> list[Table]:
    return [
        Table("", ["class", "images", "accuracy"], result.classes),
        Table("Commonest confusions", ["class", "predicted", "images"], result.confusions),
        Table("Left out", ["classes that the model lacks"], [[name] for name in result.unknown]),
        _first("Mistakes", ["path", "class", "predicted"], result.mistakes),
        Table("", ["images", "accuracy"], [[result.images, result.accuracy]]),
    ]


def evaluation(result: "Evaluation", pictures: Sequence[Any]) -> Page:
    """Returns the page, given the picture of each mistake."""
    classes, confusions, unknown, *_ = evaluation_tables(result)
    pairs = zip(pictures, result.mistakes, strict=True)
    cards = [Card(picture, m.label, f"named {m.predicted}") for picture, m in pairs]
    weakest = sorted(result.classes, key=lambda entry: entry.accuracy)
    parts = [
        document.text(f"The model names {result.accuracy:.1f}% of {result.images} images."),
        document.table(unknown),
        document.table(confusions),
        f"<h2>Mistakes: {len(cards)}</h2>",
        gallery.of(cards),
        "<h2>Classes, the weakest first</h2>",
        document.table(classes._replace(rows=weakest)),
    ]
    return Page("Evaluation", parts)


def audit_tables(result: "Audit") -> list[Table]:
    weak = [c for c in result.classes if c.needs_more or c.confused_with]
    sets = [(d.label, len(d.paths), *d.paths[:2]) for d in result.duplicates]
    totals = [len(result.suspects), len(weak), len(sets)]
    return [
        _first(
            "Likely wrong labels", ["path", "class", "suggested"], [s[:3] for s in result.suspects]
        ),
        _class_table("Weak classes", weak),
        _first("Near-duplicates", ["class", "images", "first", "second"], sets),
        Table("", ["likely wrong labels", "weak classes", "sets of near-duplicates"], [totals]),
    ]


def audit(result: "Audit") -> Page:
    parts = [
        f"<h2>Likely wrong labels: {len(result.suspects)}</h2>",
        document.text(
            "A fit that left these photos out put them in another class; the likeliest mistake is "
            "first. Move one with fscil add PATH --label=NAME, or drop it with fscil forget PATH."
        ),
        gallery.of([Card(s.path, s.label, f"looks like {s.suggested}") for s in result.suspects]),
        "<h2>Classes, the weakest first</h2>",
        document.table(_class_table("", result.classes)),
        f"<h2>Sets of near-duplicates: {len(result.duplicates)}</h2>",
        document.text(f"Each set counts as one photo. The largest {_SETS} are shown."),
    ]
    for label, files in result.duplicates[:_SETS]:
        parts.append(f"<h3>{html.escape(printable(label))}: {len(files)} images</h3>")
        parts.append(gallery.of([Card(path, "") for path in files[:_OF_A_SET]]))
    return Page("Audit", parts)


def _class_table(title: str, classes: Sequence[Any]) -> Table:
    header = ["class", "images", "different", "held-out accuracy", "confused with", "advice"]
    rows = [(*c[:4], c.confused_with or "", "add more photos" * c.needs_more) for c in classes]
    return Table(title, header, rows, decimals=0)


def _first(title: str, header: list[str], rows: Sequence[Sequence[Any]]) -> Table:
    more = f", the first {_LISTED} of {len(rows)}" * (len(rows) > _LISTED)
    return Table(title + more, header, rows[:_LISTED])
