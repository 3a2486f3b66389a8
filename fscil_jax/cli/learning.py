"""The commands that make or change a model of your own classes."""

from collections.abc import Callable

from absl import flags

import fscil_jax as fscil
from fscil_jax.cli import parsing
from fscil_jax.errors import printable, require


def fit(arguments: list[str]) -> None:
    """Learns a new model from a folder of class folders, a CSV, or another model's photos."""
    values = flags.FlagValues()
    about = {
        "encoder": "A network, hf:REPOSITORY or a model's folder. dinov2_small is over twice as "
        "fast as the default, and less accurate. Default: siglip_dinov2",
        "method": "How classes are told apart. Default: calibrated",
        "weights": "A folder with the pretrained network's file, in place of a download.",
    }
    for name, sentence in about.items():
        flags.DEFINE_string(name, None, sentence, flag_values=values)
    sentence = "How long a network that is not pretrained trains. Default: 30"
    flags.DEFINE_integer("epochs", None, sentence, lower_bound=1, flag_values=values)
    sentence = "A vector per photo allows corrections and probabilities. Default: vectors, if the "
    flags.DEFINE_enum(
        "keep", None, ["vectors", "sums"], sentence + "method can.", flag_values=values
    )
    sentence = "A transformer rounds to 8 bits if that is faster here. The default encoder does, "
    flags.DEFINE_bool("int8", None, sentence + "unless you give --noint8.", flag_values=values)
    (source,) = parsing.with_model(values, arguments, "SOURCE", embeds=True)
    from fscil_jax.storage import knowledge_base

    knowledge_base.require_vacant(values.model)
    options = {k: v for k, v in values.flag_values_dict().items() if k != "model" and v is not None}
    model = fscil.fit(source, **options)
    fscil.save(model, values.model)
    print(f"learned {len(model.classes)} classes from {_images(model)} images")


def add(arguments: list[str]) -> None:
    """Adds classes and images from a folder of class folders or a CSV, or with --label from files.

    An image that the model has in another class is moved.
    """
    values = flags.FlagValues()
    flags.DEFINE_string(
        "label", None, "The class of all the files and folders.", flag_values=values
    )
    paths = parsing.with_model(values, arguments, "SOURCE", many=True, embeds=True)
    require(
        values.label is not None or not paths[1:], "give one folder or CSV, or else --label=NAME"
    )
    source = paths[0] if values.label is None else {values.label: paths}
    old, new = _update(values, lambda model: fscil.add(model, source), with_weights=True)
    before, after = (dict(zip(m.names, m.image_hashes, strict=True)) for m in (old, new))
    refined = sum(before[name] != after[name] for name in new.classes if name in before)
    moved = sum(len({*keys} - {*after.get(name, ())}) for name, keys in before.items())
    added = len({*new.classes} - {*old.classes})
    images = f"{_images(new) - _images(old)} new images" + f" and {moved} moved" * bool(moved)
    print(f"added {added} classes and refined {refined}, from {images}; {_size(new)}")


def remove(arguments: list[str]) -> None:
    """Removes classes from a model."""
    values = flags.FlagValues()
    names = parsing.with_model(values, arguments, "CLASS", many=True)
    _, new = _update(values, lambda model: fscil.remove(model, *names))
    print(f"removed {printable(', '.join(names))}; {_size(new)}")


def forget(arguments: list[str]) -> None:
    """Removes photos from a model. They are found by their content or by their recorded path."""
    values = flags.FlagValues()
    paths = parsing.with_model(values, arguments, "PATH", many=True)
    old, new = _update(values, lambda model: fscil.forget(model, paths))
    print(f"forgot {_images(old) - _images(new)} images; {_size(new)}")


def relink(arguments: list[str]) -> None:
    """Records where a model's photos are now, and changes no label."""
    values = flags.FlagValues()
    paths = parsing.with_model(values, arguments, "PATH", many=True)
    old, new = _update(values, lambda model: fscil.relink(model, paths))
    print("no path has changed" if new is old else "recorded the new paths")


def rename(arguments: list[str]) -> None:
    """Renames a class, or merges it into another."""
    values = flags.FlagValues()
    flags.DEFINE_bool("merge", False, "NEW is a class that OLD joins.", flag_values=values)
    old, new = parsing.with_model(values, arguments, "OLD", "NEW")
    _, model = _update(values, lambda model: fscil.rename(model, old, new, values.merge))
    done = f"merged {old} into {new}" if values.merge else f"renamed {old} to {new}"
    print(f"{printable(done)}; {_size(model)}")


def undo(arguments: list[str]) -> None:
    """Takes back a model's last change, up to ten times."""
    values = flags.FlagValues()
    parsing.with_model(values, arguments)
    old, new = _update(values, fscil.undo)
    print(f"undid the {printable(fscil.describe(old)['history'][-1])}; {_size(new)}")


def purge(arguments: list[str]) -> None:
    """Erases a model's history for good, with the vectors and paths of removed photos."""
    values = flags.FlagValues()
    flags.DEFINE_bool(
        "paths", False, "Erases the paths of its present photos too.", flag_values=values
    )
    parsing.with_model(values, arguments)
    old, _ = _update(values, lambda model: fscil.purge(model, values.paths))
    print(f"erased {len(fscil.describe(old)['history'])} changes" + " and all paths" * values.paths)


COMMANDS = {f.__name__: f for f in (fit, add, remove, forget, rename, relink, undo, purge)}


def _update(
    values: flags.FlagValues,
    change: Callable[["fscil.Model"], "fscil.Model"],
    with_weights: bool = False,
) -> tuple["fscil.Model", "fscil.Model"]:
    """Returns the saved model before and after the change."""
    before = []

    def noting(model: "fscil.Model") -> "fscil.Model":
        before.append(model)
        return change(model)

    after = fscil.update(values.model, noting, with_weights)
    return before[0], after


def _size(model: "fscil.Model") -> str:
    return f"the model has {len(model.classes)} classes"


def _images(model: "fscil.Model") -> int:
    return sum(map(len, model.image_hashes))
