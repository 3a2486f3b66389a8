"""Several runs as a paper's tables and figure."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence

from fscil_jax.errors import require, require_choice
from fscil_jax.paths import expanded
from fscil_jax.report import baselines, columns, grouping, rows, scores
from fscil_jax.storage.runs import Finished
from fscil_jax.tables import RENDERERS, as_csv


@dataclasses.dataclass(frozen=True)
class Options:
    """What to show. The fields are the flags of `fscil compare`."""

    sessions: bool = False  # A column per session.
    draws: bool = True  # The draws' means and the paired gains.
    methods: Sequence[str] = ()  # Empty is all.
    baseline: str = ""  # See `baselines.choose`.
    figure: str | None = None  # A PDF or SVG file to write.

    def __post_init__(self) -> None:
        if self.figure is not None:
            path = expanded(self.figure)
            is_known = path.suffix.lower() in (".pdf", ".svg")
            require(is_known, f"--figure must end in .pdf or .svg, not {self.figure!r}")
            require(path.parent.is_dir(), f"there is no folder {path.parent} for --figure")
            require(not path.is_dir(), f"--figure must be a file, but {path} is a folder")


def render(runs: Iterable[Finished], style: str, options: Options | None = None) -> str:
    """Returns one table per protocol, or in CSV one with that column. Writes any figure first.

    Each run is cut down as it arrives, so a generator of many runs takes little memory.
    """
    options = options or Options()
    require_choice("--format", style, RENDERERS)
    comparisons = _comparisons([scores.read(run) for run in runs], options)
    if options.figure is not None:
        from fscil_jax.report import curves  # Matplotlib is slow to import.

        curves.save(comparisons, expanded(options.figure))
    shown = options.sessions, options.draws
    if style == "csv":
        if any(comparison.runs.has_conflict for comparison in comparisons):
            logging.getLogger("fscil_jax").warning(columns.CONFLICT)  # CSV has no place for notes.
        return as_csv(columns.for_programs(comparisons, *shown))
    return "\n\n".join(RENDERERS[style](columns.for_reading(c, *shown)) for c in comparisons)


def _comparisons(runs: Sequence[scores.Run], options: Options) -> list[rows.Comparison]:
    require(runs, "there is no finished run to compare")
    known = dict.fromkeys(method for run in runs for method in run.methods)
    methods = list(dict.fromkeys(options.methods))
    for method in methods:
        require_choice("each of --methods", method, known)
    tables = grouping.comparable(runs)
    chosen = zip(tables, baselines.choose(tables, options.baseline), strict=True)
    comparisons = [rows.comparison(table, baseline, methods) for table, baseline in chosen]
    return [comparison for comparison in comparisons if comparison.rows]
