"""The contents of `results.json`, and the tables that the terminal shows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fscil_jax.data.protocol import DataSettings, Protocol
from fscil_jax.metrics import Accuracies


def describe_method(accuracies: Accuracies, split: Protocol) -> dict[str, Any]:
    """Returns a method's entry, from accuracies whose first draw is the split's own shots."""
    columns = {name: np.asarray(x, np.float64) for name, x in accuracies._asdict().items()}
    sessions = [
        {
            "classes": split.base_classes + session * split.ways,
            **{name: _number(values[0, session]) for name, values in columns.items()},
        }
        for session in range(split.sessions + 1)
    ]
    per_draw = {
        "last": columns["accuracy"][:, -1],
        "average": columns["accuracy"].mean(1),
        **{f"last_{name}": columns[name][:, -1] for name in ("base", "novel", "harmonic")},
    }
    draws: dict[str, Any] = {"count": len(per_draw["last"]) - 1}
    for name, values in per_draw.items():
        draws[f"{name}_mean"] = _number(values[1:].mean()) if draws["count"] else None
        draws[f"{name}_std"] = _number(values[1:].std()) if draws["count"] else None
    last, average = _number(per_draw["last"][0]), _number(per_draw["average"][0])
    return {"sessions": sessions, "last": last, "average": average, "draws": draws}


def describe_split(split: Protocol, settings: DataSettings) -> dict[str, Any]:
    """Returns what tells two runs' protocols apart."""
    return {
        "standard": split.standard,
        "sha256": split.sha256,
        "data": settings.name,
        "validation": settings.validation,
        "base_images": len(split.base.rows),
        "pool_images": len(split.pool.rows),
        "test_images": len(split.test.rows),
    }


def format_results(results: dict[str, Any]) -> str:
    """Returns a table of sessions for each method, then a summary of all methods."""
    blocks, summary = [_format_split(results["split"])], []
    labels = {"accuracy": "all", "base": "base", "novel": "novel", "harmonic": "harmonic"}
    for name, method in results["methods"].items():
        sessions, draws = method["sessions"], method["draws"]
        rows = [[f"  {label}", *(_cell(s[key]) for s in sessions)] for key, label in labels.items()]
        header = [[name, *range(len(sessions))], ["  classes", *(s["classes"] for s in sessions)]]
        blocks.append(_table([*header, *rows]))
        own = (sessions[0]["accuracy"], method["last"], method["average"], sessions[-1]["novel"])
        spread = f"{_cell(draws['last_mean'])} +- {_cell(draws['last_std'])}"
        summary.append([name, *map(_cell, own), spread, _cell(draws["last_novel_mean"])])
    over = f"{draws['count']} draws"
    titles = ["method", "first", "last", "average", "novel", f"last, {over}", f"novel, {over}"]
    return "\n\n".join([*blocks, _table([titles, *summary])])


def format_protocol(split: Protocol, settings: DataSettings) -> str:
    """Returns the number of classes and images in each session."""
    rows: list[Sequence[Any]] = [["session", "new classes", "training images", "test images"]]
    for session in range(split.sessions + 1):
        new = (split.ways, split.ways * split.shots)
        counts = new if session else (split.base_classes, len(split.base.rows))
        tested = np.sum(split.test.labels < split.base_classes + session * split.ways)
        rows.append([session, *counts, tested])
    return f"{_format_split(describe_split(split, settings))}\n\n{_table(rows)}"


def _format_split(split: dict[str, Any]) -> str:
    kind = "standard split" if split["standard"] else "non-standard, seeded split"
    if split["validation"]:
        kind = "validation protocol (non-standard; no test image is used)"
    return f"{split['data']}, {kind}, sha256 {split['sha256'][:16]}"


def _number(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), 4)


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _table(rows: Sequence[Sequence[Any]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(max(first, 12)), *map(str.rjust, row[1:], widths)]) for row in cells
    )
