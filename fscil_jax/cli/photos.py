"""The commands that teach and ask a model of your own classes."""

import json
from typing import TYPE_CHECKING, Any

from absl import flags

import fscil_jax as fscil
from fscil_jax.cli import parsing
from fscil_jax.errors import one_line, printable, require

if TYPE_CHECKING:
    from fscil_jax.tables import Table


def fit(arguments: list[str]) -> None:
    """Learns a new model from a folder that has one folder of images per class."""
    values = flags.FlagValues()
    about = {
        "encoder": "A network, hf:REPOSITORY or a model's folder. Default: dinov2_small",
        "method": "How classes are told apart. Default: calibrated",
        "weights": "A folder with the pretrained network's file, in place of a download.",
    }
    for name, sentence in about.items():
        flags.DEFINE_string(name, None, sentence, flag_values=values)
    sentence = "How long a network that is not pretrained trains. Default: 30"
    flags.DEFINE_integer("epochs", None, sentence, lower_bound=1, flag_values=values)
    (folder,) = _parse(values, arguments, "FOLDER")
    from fscil_jax.storage import knowledge_base

    knowledge_base.require_vacant(values.model)
    options = {k: v for k, v in values.flag_values_dict().items() if k != "model" and v is not None}
    model = fscil.fit(folder, **options)
    fscil.save(model, values.model)
    print(f"learned {len(model.classes)} classes from {_images(model)} images")


def add(arguments: list[str]) -> None:
    """Adds new classes to a model, and more images to those that it has."""
    values = flags.FlagValues()
    (folder,) = _parse(values, arguments, "FOLDER")
    before = []

    def change(model: "fscil.Model") -> "fscil.Model":
        before.append(model)
        return fscil.add(model, folder)

    new, (old,) = fscil.update(values.model, change), before
    refined = sum(a != b for a, b in zip(old.image_hashes, new.image_hashes, strict=False))
    print(
        f"added {len(new.classes) - len(old.classes)} classes and refined {refined}, from "
        f"{_images(new) - _images(old)} new images; the model has {len(new.classes)} classes"
    )


def remove(arguments: list[str]) -> None:
    """Removes classes from a model."""
    values = flags.FlagValues()
    names = _parse(values, arguments, "CLASS", many=True)
    model = fscil.update(values.model, lambda model: fscil.remove(model, *names))
    print(f"removed {printable(', '.join(names))}; the model has {len(model.classes)} classes")


def predict(arguments: list[str]) -> int:
    """Names the class of each image, given as files or folders."""
    from fscil_jax import tables

    values = _with_format("csv", top=1)
    flags.DEFINE_float(
        "threshold", None, "A best score below this gives no class.", flag_values=values
    )
    paths = _parse(values, arguments, "PATH", many=True)
    model = fscil.load(values.model)
    outcomes = fscil.predict(model, paths, values.top, values.threshold, keep_going=True)
    answers = [answer for answer in outcomes if not answer.error]
    if values.format == "json":
        entries = [
            {"path": a.path, "label": a.label, "score": a.score, "top": _records(a.top)}
            for a in answers
        ]
        print(json.dumps(entries, indent=2))
    else:
        rejected = "" if values.format == "csv" else "(none of these)"
        ranks = range(2, min(values.top, len(model.classes)) + 1)
        header = [
            "path",
            "label",
            "score",
            *(f"{k}_{n}" for n in ranks for k in ("label", "score")),
        ]
        rows = [
            [a.path, a.label or rejected, a.score, *(cell for pair in a.top[1:] for cell in pair)]
            for a in answers
        ]
        render = tables.as_csv if values.format == "csv" else tables.as_text
        print(render(tables.Table("", header, rows, decimals=3)))
    for outcome in outcomes:
        if outcome.error:
            parsing.note(f"error: {one_line(outcome.error)}")
    return int(len(answers) < len(outcomes))


def evaluate(arguments: list[str]) -> None:
    """Measures a model's accuracy on a folder that has one folder of images per class."""
    from fscil_jax.tables import Table

    values = _with_format()
    (folder,) = _parse(values, arguments, "FOLDER")
    result = fscil.evaluate(fscil.load(values.model), folder)
    lists = {"classes": _records(result.classes), "confusions": _records(result.confusions)}
    _show(
        values,
        result._asdict() | lists,
        Table("", ["class", "images", "accuracy"], result.classes),
        Table("Commonest confusions", ["class", "predicted", "images"], result.confusions),
        Table("Left out", ["classes that the model lacks"], [[name] for name in result.unknown]),
        Table("", ["images", "accuracy"], [[result.images, result.accuracy]]),
    )


def explain(arguments: list[str]) -> None:
    """Shows the classes that one class was built from, or is nearest to."""
    from fscil_jax.tables import Table

    values = _with_format(top=5)
    (name,) = _parse(values, arguments, "CLASS")
    result = fscil.explain(fscil.load(values.model), name, values.top)
    relation = "was built from" if result.measure == "attention" else "is nearest to"
    table = Table(f"{result.label} {relation}", ["class", result.measure], result.related, 3)
    _show(values, result._asdict() | {"related": _records(result.related)}, table)


def info(arguments: list[str]) -> None:
    """Shows a model's encoder, method and classes."""
    from fscil_jax.tables import Table

    values = _with_format()
    _parse(values, arguments)
    about = fscil.describe(fscil.load(values.model))
    networks = [f"{e['network']} at {e['size']} px" for e in about["encoders"].values()]
    facts = {
        "format": about["format"],
        "encoder": ", ".join(networks) or "none: it takes feature vectors",
        "method": about["method"]["kind"],
        "classes": len(about["classes"]),
        "images": sum(entry["images"] for entry in about["classes"]),
    }
    classes = [list(entry.values()) for entry in about["classes"]]
    overview = Table("", list(facts), [list(facts.values())])
    _show(values, about, overview, Table("", ["class", "images", "session"], classes))


def export(arguments: list[str]) -> None:
    """Writes a model as one function, in a file of jax.export."""
    values = flags.FlagValues()
    (file,) = _parse(values, arguments, "FILE")
    fscil.export(fscil.load(values.model), file)
    print(f"exported to {printable(file)}")


COMMANDS = {f.__name__: f for f in (fit, add, remove, predict, evaluate, explain, info, export)}


def _with_format(*more: str, top: int | None = None) -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_enum(
        "format", "table", ["table", "json", *more], "Of the output.", flag_values=values
    )
    if top:
        flags.DEFINE_integer(
            "top", top, "How many classes to list.", lower_bound=1, flag_values=values
        )
    return values


def _parse(
    values: flags.FlagValues, arguments: list[str], *names: str, many: bool = False
) -> list[str]:
    flags.DEFINE_string("model", None, "The model's folder. Required.", flag_values=values)
    given = parsing.positional(values, arguments, *names, many=many)
    require(values.model, "--model=DIR is missing")
    parsing.start_jax()
    return given


def _show(values: flags.FlagValues, content: dict[str, Any], *tables: "Table") -> None:
    from fscil_jax.tables import as_text

    if values.format == "json":
        print(json.dumps(content, indent=2))
    else:
        print(*(as_text(table) for table in tables if table.rows), sep="\n\n")


def _records(rows: Any) -> list[dict[str, Any]]:
    return [row._asdict() for row in rows]


def _images(model: "fscil.Model") -> int:
    return sum(map(len, model.image_hashes))
