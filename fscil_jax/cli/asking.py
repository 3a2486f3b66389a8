"""The commands that ask a model of your own classes."""

import itertools
import json
import pathlib
from typing import TYPE_CHECKING, Any

from absl import flags

import fscil_jax as fscil
from fscil_jax.cli import parsing
from fscil_jax.data import sorting
from fscil_jax.errors import one_line, printable, require
from fscil_jax.paths import expanded

if TYPE_CHECKING:
    from fscil_jax.api.asking import Prediction
    from fscil_jax.tables import Table


def predict(arguments: list[str]) -> int:
    """Names the class of each image, given as files or folders."""
    values = _with_format("csv", top=1)
    about = {
        "threshold": "A best score below this gives no class.",
        "reject": "A share such as 0.05. Sets the threshold that costs that share of known photos.",
    }
    for name, sentence in about.items():
        flags.DEFINE_float(name, None, sentence, flag_values=values)
    sentence = "A folder to copy the images into, by class. Nothing in it is overwritten."
    flags.DEFINE_string("sort_into", None, sentence, flag_values=values)
    paths = parsing.with_model(values, arguments, "PATH", many=True, embeds=True)
    from fscil_jax.api.albums import TOO_FEW

    folder = None if values.sort_into is None else _sorting_folder(values.sort_into)
    model = fscil.load(values.model)
    paths = _outside(folder, paths) if folder else paths
    outcomes = fscil.predict(model, paths, values.top, values.threshold, True, values.reject)
    answers = [answer for answer in outcomes if not answer.error]
    if folder:
        copies = sum(
            sorting.copy_into(folder / sorting.folder_name(a.label), pathlib.Path(str(a.path)))
            for a in answers
        )
        there = f"; {len(answers) - copies} were there already" * (copies < len(answers))
        parsing.note(f"copied {copies} images into {printable(str(folder))}{there}")
    print(_formatted(model, answers, values.format, min(values.top, len(model.classes))))
    if answers and model.album and not model.confidence:
        parsing.note(f"no probabilities: {TOO_FEW}")
    for outcome in outcomes:
        if outcome.error:
            parsing.note(f"error: {one_line(outcome.error)}")
    return int(len(answers) < len(outcomes))


def evaluate(arguments: list[str]) -> None:
    """Measures a model's accuracy on a folder of class folders or a CSV, and names its mistakes."""
    values = _with_format(report=True)
    (source,) = parsing.with_model(values, arguments, "SOURCE", embeds=True)
    from fscil_jax.report import photo_pages

    result = fscil.evaluate(fscil.load(values.model), source, values.report)
    lists = {key: _records(getattr(result, key)) for key in ("classes", "confusions", "mistakes")}
    _show(values, result._asdict() | lists, *photo_pages.evaluation_tables(result))


def audit(arguments: list[str]) -> None:
    """Finds likely wrong labels, weak classes and duplicates among a model's own photos."""
    values = _with_format(report=True)
    parsing.with_model(values, arguments)
    from fscil_jax.report import photo_pages

    result = fscil.audit(fscil.load(values.model, with_weights=False), values.report)
    content = {key: _records(rows) for key, rows in result._asdict().items()}
    content["suspects"] = [
        {"path": s.path, "label": s.label, "suggested": s.suggested} for s in result.suspects
    ]
    _show(values, content, *photo_pages.audit_tables(result))


def explain(arguments: list[str]) -> None:
    """Shows the classes that one class was built from, or is nearest to."""
    from fscil_jax.tables import Table

    values = _with_format(top=5)
    (name,) = parsing.with_model(values, arguments, "CLASS")
    result = fscil.explain(fscil.load(values.model, with_weights=False), name, values.top)
    if not result.related:
        parsing.note(f"no other class of the model is related to {printable(result.label)}")
    relation = "was built from" if result.measure == "attention" else "is nearest to"
    table = Table(f"{result.label} {relation}", ["class", result.measure], result.related, 3)
    _show(values, result._asdict() | {"related": _records(result.related)}, table)


def info(arguments: list[str]) -> None:
    """Shows a model's encoder, method, classes, and the changes that undo takes back."""
    from fscil_jax.tables import Table

    values = _with_format()
    parsing.with_model(values, arguments)
    about = fscil.describe(fscil.load(values.model, with_weights=False))
    networks = [
        f"{e['network']} at {e['size']} px" + " in int8" * e["int8"]
        for e in about["encoders"].values()
    ]
    facts = {
        "format": about["format"],
        "encoder": ", ".join(networks) or "none: it takes feature vectors",
        "method": about["method"]["kind"],
        "keeps": about["keeps"],
        "probabilities": "yes" if about["has_probabilities"] else "no",
        "classes": len(about["classes"]),
        "images": sum(entry["images"] for entry in about["classes"]),
    }
    classes = [list(entry.values()) for entry in about["classes"]]
    history = Table("", ["changes, the newest last"], [[change] for change in about["history"]])
    overview = Table("", list(facts), [list(facts.values())])
    _show(values, about, overview, Table("", ["class", "images", "session"], classes), history)


def export(arguments: list[str]) -> None:
    """Writes a model as one function, in a file named *.jax or *.onnx."""
    values = flags.FlagValues()
    (file,) = parsing.with_model(values, arguments, "FILE")
    fscil.export(fscil.load(values.model), file)
    print(f"exported to {printable(file)}")


COMMANDS = {f.__name__: f for f in (predict, evaluate, audit, explain, info, export)}


def _formatted(model: "fscil.Model", answers: list["Prediction"], style: str, top: int) -> str:
    from fscil_jax import tables

    if style == "json":
        keys = "path", "label", "score", "probability"
        entries = [{k: getattr(a, k) for k in keys} | {"top": _records(a.top)} for a in answers]
        return json.dumps(entries, indent=2)
    rejected = "" if style == "csv" else "(none of these)"
    others = [f"{key}_{rank}" for rank in range(2, top + 1) for key in ("label", "score")]
    header = ["path", "label", "score", *others] + ["probability"] * bool(model.confidence)
    rows = [
        [a.path, a.label or rejected, a.score, *itertools.chain(*a.top[1:]), a.probability]
        for a in answers
    ]
    render = tables.as_csv if style == "csv" else tables.as_text
    return render(tables.Table("", header, [row[: len(header)] for row in rows], decimals=3))


def _sorting_folder(given: str) -> pathlib.Path:
    require(given, "--sort_into must not be empty")
    folder = expanded(given)
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    require(nearest.is_dir(), f"{nearest} is a file; --sort_into needs a folder")
    return folder


def _outside(folder: pathlib.Path, paths: list[str]) -> list[str]:
    """Returns the images, without the copies in `folder` unless those were asked for."""
    from fscil_jax.api import inputs

    def is_inside(path: str) -> bool:
        return expanded(path).resolve().is_relative_to(folder.resolve())

    found = ((path, file) for path in paths for file in inputs.listed(path, inputs.Takes()))
    return [file for path, file in found if is_inside(path) or not is_inside(file)]


def _with_format(*more: str, top: int | None = None, report: bool = False) -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_enum(
        "format", "table", ["table", "json", *more], "Of the output.", flag_values=values
    )
    if top:
        flags.DEFINE_integer(
            "top", top, "How many classes to list.", lower_bound=1, flag_values=values
        )
    if report:
        sentence = "An HTML file to write, with thumbnails."
        flags.DEFINE_string("report", None, sentence, flag_values=values)
    return values


def _show(values: flags.FlagValues, content: dict[str, Any], *tables: "Table") -> None:
    from fscil_jax.tables import as_text

    if values.format == "json":
        print(json.dumps(content, indent=2))
    else:
        print(*(as_text(table) for table in tables if table.rows), sep="\n\n")


def _records(rows: Any) -> list[dict[str, Any]]:
    return [row._asdict() for row in rows]
