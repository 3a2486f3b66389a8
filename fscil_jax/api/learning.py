"""`fit`, `add` and `remove`: each returns a new model, and changes none."""

import difflib
import os
from collections.abc import Mapping

from fscil_jax.album import Album, fitting
from fscil_jax.api import albums, encoders, features, inputs, refitting, sums
from fscil_jax.api.inputs import Labelled
from fscil_jax.api.shapes import Takes
from fscil_jax.data import listing
from fscil_jax.data.names import text
from fscil_jax.errors import require, require_choice
from fscil_jax.methods import KINDS, Calibrated, method_to_dict
from fscil_jax.methods.method import Method
from fscil_jax.model import Model, require_model
from fscil_jax.models.encoder import Frozen


def fit(
    classes: Labelled | Model,
    encoder: encoders.Choice | None = None,
    method: str | Method | None = None,
    weights: str | os.PathLike[str] = "",
    epochs: int = 30,
    keep: str | None = None,
    int8: bool | None = None,
) -> Model:
    """Returns a model of `classes`: a folder of class folders, a CSV, or images by class name.

    `encoder` is a pretrained network, whose `weights` may be in a local folder; another network,
    which is trained for `epochs`; or a model or its folder, whose encoders are reused. Feature
    vectors need no encoder, and keep one only if it is a model's. `keep` is "vectors" or "sums".
    With `int8`, a transformer rounds to 8 bits if that is faster here; the default encoder does.

    `classes` may also be a model that keeps vectors. With an `encoder`, its photos are read again.
    The `method` is by default that model's, and otherwise "calibrated".
    """
    source = refitting.model_in(classes)
    usual = method_to_dict(source.method)["kind"] if source and source.album else "calibrated"
    method, keeps_vectors = _method(method or usual, keep)
    is_new = encoders.is_network(encoder) if encoder is not None else not source
    require(
        int8 is None or is_new,
        "int8 is chosen with a new encoder; a model's own encoder keeps its arithmetic",
    )
    if source:
        if encoder is None and not weights:
            return refitting.from_vectors(source, method, keeps_vectors)
        classes = refitting.paths_by_class(source)
    takes = Takes(vectors=encoder is None)
    if encoder is None:
        encoder = encoders.FAST if weights else encoders.DEFAULT
    is_network = encoders.is_network(encoder)
    chosen: Mapping[str, Frozen] = {}
    widths: tuple[int, ...] = ()
    if not is_network:
        lender = encoders.model_of(encoder)
        chosen, method = lender.encoders, encoders.reading(method, lender)
        widths = features.view_widths(chosen, method) if chosen else ()
        takes = Takes(images=bool(chosen), width=sum(widths) or None)
    given = inputs.examples(classes, takes)  # type: ignore[arg-type]
    if inputs.are_vectors(given.items):
        require(chosen or isinstance(method.views, str), "a method with several views needs images")
    elif is_network:
        method = encoders.reading(method, str(encoder))
        chosen = encoders.new(str(encoder), method, given, os.fspath(weights), epochs, int8)
    embedded = features.extract(chosen, method, given.items, widths)
    if keeps_vectors:
        return albums.derived(chosen, method, Album(albums.photos_of(given, embedded, session=0)))
    return sums.fit(chosen, method, given, embedded)


def add(model: Model, classes: Labelled) -> Model:
    """Returns the model with new classes added and known ones refined, in one session.

    An image that its class already has is not counted again. In a model that keeps vectors, one
    that another class has is moved.
    """
    given = inputs.examples(classes, inputs.taken_by(model), set(model.classes))
    embedded = features.for_model(model, given.items)
    return (albums.add if model.album else sums.add)(model, given, embedded)


def remove(model: Model, *names: str) -> Model:
    """Returns the model without these classes."""
    require_model(model)
    rows = {row_of(model, name) for name in names}
    require(len(rows) < len(model.classes), "a model must keep at least one class")
    if not rows:
        return model
    if not model.album:
        return sums.remove(model, rows)
    edits = {key: None for row in sorted(rows) for key in model.image_hashes[row]}
    summary = f"remove of {listing.some([model.names[row] for row in sorted(rows)])}"
    return albums.derived(model.encoders, model.method, model.album.edited(summary, edits))


def row_of(model: Model, name: str) -> int:
    """Returns a class's row in the table."""
    require_model(model)
    name = text(str(name))
    if not name or name not in model.names:
        close = difflib.get_close_matches(name, model.classes, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        require(False, f"the model has no class {name!r}{hint}")
    return model.names.index(name)


def _method(choice: str | Method, keep: str | None) -> tuple[Method, bool]:
    """Returns the method, and whether its model keeps vectors, which it does if it can."""
    if isinstance(choice, str):
        require_choice("the method", choice, KINDS)
    method = KINDS[choice]() if isinstance(choice, str) else choice
    require_choice("keep", keep or "sums", ("vectors", "sums"))
    keeps_vectors = type(method) in fitting.METHODS and keep != "sums"
    require(
        keeps_vectors or keep != "vectors",
        f"{type(method).__name__} learns from its first classes how to add later ones, so it keeps "
        "sums; calibrated and prototype can keep vectors",
    )
    if keeps_vectors and choice == "calibrated":
        method = Calibrated(analogy=0.0)  # Every class would lend to itself, at a quadratic cost.
    return method, keeps_vectors
