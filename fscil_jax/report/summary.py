"""The tables that sum up one run, from its `results.json`."""

from collections.abc import Sequence
from typing import Any

from fscil_jax.errors import printable
from fscil_jax.report.published import PaperRow
from fscil_jax.tables import Table, as_text

Results = dict[str, Any]


def split_line(split: dict[str, Any]) -> str:
    """Returns one line that says which protocol a run used, and if it tests on training images."""
    kind = "standard split" if split["standard"] else "non-standard, seeded split"
    if split["validation"]:
        kind = "validation protocol (non-standard; no test image is used)"
    elif split.get("lists") or split.get("base_shots"):
        kind = "non-standard split"
    elif split.get("shots_from") == "lists" and not split["standard"]:
        kind = "non-standard split, listed by the source"
    if split.get("lists"):
        kind += ", from own lists"
    if shots := split.get("base_shots"):
        kind += f", few-shot base session of {shots} image{'s' * (shots > 1)} per class"
    line = f"{printable(split['data'])}, {kind}, sha256 {split['sha256'][:16]}"
    if overlap := split.get("overlap"):
        line += f", overlap: {overlap} of {split['test_images']} test images are also in training"
    return line


def with_deviation(mean: float | None, deviation: float | None) -> str | float | None:
    """Returns a cell of a mean and its deviation."""
    return mean if mean is None or deviation is None else f"{mean:.2f} ± {deviation:.2f}"


def methods_table(results: Results, title: str = "Measured, per cent") -> Table:
    """Returns one row per method. Base, novel and harmonic are of the last session."""
    rows = []
    for name, method in results["methods"].items():
        (first, *_, last), draws = method["sessions"], method["draws"]
        own = first["accuracy"], method["last"], method["average"]
        drawn = [
            with_deviation(draws[f"{key}_mean"], draws[f"{key}_std"])
            for key in ("last", "last_novel")
        ]
        rows.append([name, *own, last["base"], last["novel"], last["harmonic"], *drawn])
    over = [f"{key}, {draws['count']} draws" for key in ("Last", "Novel")]
    header = ["Method", "First", "Last", "Average", "Base", "Novel", "Harmonic", *over]
    return Table(title, header, rows)


def sessions_table(results: Results, papers: Sequence[PaperRow]) -> Table:
    """Returns the papers' table: a column per session, the average, and the drop (PD)."""
    curves = [
        (name, [session["accuracy"] for session in method["sessions"]], method["average"])
        for name, method in results["methods"].items()
    ]
    curves += [(f"{p.name} (published)", list(p.sessions), p.average) for p in papers if p.sessions]
    rows = [[name, *curve, average, curve[0] - curve[-1]] for name, curve, average in curves]
    header = ["Method", *map(str, range(len(curves[0][1]))), "Average", "PD"]
    return Table("Accuracy by session, per cent. PD is the drop from first to last", header, rows)


def published_table(papers: Sequence[PaperRow]) -> Table:
    """Returns the papers' own figures."""
    ends = [(p.sessions[0], p.sessions[-1]) if p.sessions else (None, None) for p in papers]
    rows = [[p.name, *end, p.average] for p, end in zip(papers, ends, strict=True)]
    return Table("Published, not measured here", ["Paper", "First", "Last", "Average"], rows)


def stages_table(results: Results) -> Table:
    """Returns time and memory by stage, as in BiAG's Table XII."""
    rows = [
        [stage, float(seconds), *results["memory"][stage].values()]
        for stage, seconds in results["seconds"].items()
    ]
    title = "The latest launch; a reused stage counts only its loading"
    return Table(title, ["Stage", "Seconds", "Peak host GB", "Peak device GB"], rows)


def for_terminal(results: Results) -> str:
    """Returns a table of sessions for each method, then a summary of all methods."""
    blocks = [split_line(results["split"])]
    for name, method in results["methods"].items():
        sessions, keys = method["sessions"], method["sessions"][0]
        rows = [[key.replace("accuracy", "all"), *(s[key] for s in sessions)] for key in keys]
        blocks.append(as_text(Table("", [name, *map(str, range(len(sessions)))], rows)))
    return "\n\n".join([*blocks, as_text(methods_table(results, title=""))])
