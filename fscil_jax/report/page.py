"""`report.html`: one file, with no scripts and nothing to fetch."""

import base64
import collections
import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from fscil_jax.metrics import commonest_confusions
from fscil_jax.report import document, naming, published, starts, summary
from fscil_jax.tables import Table


def render(
    results: dict[str, Any],
    journal: Sequence[dict[str, Any]],
    method: str,
    confusion: np.ndarray,
    names: Sequence[str],
    settings: dict[str, Any],
) -> str:
    """Returns the page. `journal` is the rows of `metrics.jsonl`.

    `confusion` counts `method`'s predictions in the last session.
    """
    from fscil_jax.report import plots, training  # Matplotlib is slow to import.

    methods, papers = results["methods"], published.matching(results)
    first = methods[method]["sessions"][0]
    mistakes = [(names[a], names[b], count) for a, b, count in commonest_confusions(confusion)]
    about = [(name, str(value)) for name, value in results["environment"].items()]
    about += [(f"encoder {n}", starts.describe(e)) for n, e in results["encoders"].items()]
    stages = [
        f"<h3>{html.escape(stage)}</h3>" + _figure(svg, f"Training of {stage}")
        for stage, svg in training.by_stage(journal).items()
    ]
    parts = [
        "<h1>Few-shot class-incremental learning</h1>",
        document.text(f"{summary.split_line(results['split'])}, {starts.of_run(results)}"),
        document.table(summary.methods_table(results)),
        document.table(summary.published_table(papers)),
        "<h2>Sessions</h2>",
        document.table(summary.sessions_table(results, papers)),
        document.text(
            "Lines use the split's own shots. Bands are the mean and one standard deviation over "
            f"{methods[method]['draws']['count']} random draws of the shots."
        ),
        _figure(plots.sessions(methods, papers), "Accuracy by session"),
        "<h2>Base against novel</h2>",
        document.text("All seen classes compete in both."),
        _figure(plots.base_and_novel(methods), "Base and novel accuracy by session"),
        "<h2>Confusions</h2>",
        document.text(
            f"The last session of {method}. Red lines part base classes from novel ones."
        ),
        _figure(plots.confusion(confusion, first["classes"]), "Confusion matrix"),
        document.table(Table("The commonest", ["True class", "Predicted", "Images"], mistakes)),
        "<h2>Training</h2>",
        *(stages or [document.text("Nothing was trained.")]),
        document.table(summary.stages_table(results)),
        document.table(Table("Environment", ["Name", "Value"], about)),
        "<h2>Settings</h2>",
        _settings(settings),
    ]
    return document.page(results["split"]["data"], parts)


def _settings(settings: dict[str, Any]) -> str:
    """Returns a table with a row for each group of settings, such as `methods.teen`."""
    groups = collections.defaultdict(list)
    for name, value in naming.flattened(settings).items():
        group, _, field = f"config.{name}".rpartition(".")
        groups[group].append(f"{field}={value}")
    rows = [(group, ", ".join(fields)) for group, fields in groups.items()]
    return document.table(Table("", ["Group", "Settings"], rows))


def _figure(svg: str, description: str) -> str:
    encoded = base64.b64encode(svg.encode()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/svg+xml;base64,{encoded}">'
