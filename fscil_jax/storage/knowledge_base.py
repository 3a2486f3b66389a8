"""The knowledge base: a `Model` as a folder.

encoder/      the encoders' variables, and JSON of their settings, networks and preprocessing
state/<n>/    the method's state, and JSON of its settings and the classes or the photos
vectors/      each photo's feature vector, if the model keeps them

A state appears in one rename, after it has been read back, and the one before is removed after
that. So the highest number is always whole, writers need a lock only against each other, and
readers need none. A state holds the hash of its encoders, and opens with no others.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from etils import epath

from fscil_jax import kinds
from fscil_jax.album import Album
from fscil_jax.album.confidence import Confidence
from fscil_jax.errors import UserError, require
from fscil_jax.hashing import fingerprint
from fscil_jax.methods import KINDS, method_to_dict, table
from fscil_jax.methods.table import State
from fscil_jax.model import FORMAT, UNREAD, Model, classes_of, require_model, require_weights
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen
from fscil_jax.models.network_config import NetworkConfig
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.paths import PathLike, as_path
from fscil_jax.storage import albums, checkpoints, containers, locks
from fscil_jax.storage.files import make_folder
from fscil_jax.storage.runs import tuples

_HARMLESS = (locks.LOCK, locks.CLAIMS, ".DS_Store", "Thumbs.db", "desktop.ini")


def exists(folder: PathLike) -> bool:
    """Returns whether a model has been saved in `folder`."""
    return bool(checkpoints.steps(as_path(folder) / "state"))


def is_model(folder: PathLike) -> bool:
    """Returns whether `folder` holds a model, and not photos whose folders have such names."""
    return exists(folder) and (_newest_step(as_path(folder)) / "checksums.json").exists()


def require_vacant(folder: PathLike) -> None:
    """Raises unless a new model can be saved in `folder` with nothing lost."""
    path = as_path(folder)
    require(not exists(path), f"{path} already holds a model; add to it, or choose another folder")
    require(path.is_dir() or not path.exists(), f"{path} is a file; a model needs a new folder")
    held = {entry.name for entry in path.iterdir()} if path.exists() else set()
    require(
        locks.UNFINISHED in held or held <= set(_HARMLESS),
        f"{path} holds other files; a model needs a new or an empty folder",
    )


def save(model: Model, folder: PathLike) -> None:
    """Writes a model to a new or empty folder. It never overwrites one; see `update`."""
    require_model(model)
    path = as_path(folder)
    containers.to_plain(model.state)  # Refuse what cannot be saved before writing anything.
    encoders, variables = _encoders_as_saved(model)
    sha256 = fingerprint(encoders, variables)
    require_vacant(path)
    make_folder(path)
    with locks.locked(path):
        require_vacant(path)
        (path / locks.UNFINISHED).touch()
        for part in ("encoder", "vectors"):
            (path / part).rmtree(missing_ok=True)
        if encoders:
            checkpoints.save(path / "encoder", variables, {"encoders": encoders, "sha256": sha256})
        _save_state(path, 0, model, sha256, {})
        (path / locks.UNFINISHED).unlink()


def has_encoders_of(path: epath.Path, model: Model) -> bool:
    """Returns whether the model that is saved in `path` has exactly the encoders of `model`."""
    saved = checkpoints.notes(_newest_step(path)).get("encoder_sha256")
    return saved == fingerprint(*_encoders_as_saved(model))


def load(folder: PathLike, with_weights: bool = True) -> Model:
    """Returns the model in `folder`, at its newest state.

    Without its encoders' weights it opens at once, but cannot embed an image or be saved elsewhere.
    """
    return _load(as_path(folder), with_weights)[0]


def update(folder: PathLike, change: Callable[[Model], Model], with_weights: bool = True) -> Model:
    """Replaces the model in `folder` by `change(model)`, while other writers wait their turn."""
    path = as_path(folder)
    _newest_step(path)  # Refuse another folder before leaving a lock file in it.
    with locks.locked(path):
        old, encoder_hash = _load(path, with_weights)
        step = _newest_step(path)
        checksums = checkpoints.checksums(step)
        new = change(old)
        require(
            isinstance(new, Model) and new.encoders is old.encoders,
            "an update must return a model that derives from the one it is given",
        )
        if new is old:
            return old
        # A program that knows nothing of the lock, such as `cp`, may have been here.
        require(
            (_newest_step(path), checkpoints.checksums(step)) == (step, checksums),
            f"another program replaced the model in {path} meanwhile; try again",
        )
        files = checkpoints.notes(step).get("album", {}).get("files", {})
        _save_state(path, int(step.name) + 1, new, encoder_hash(), files)
    return new._replace(format=FORMAT)


def _load(path: epath.Path, with_weights: bool) -> tuple[Model, Callable[[], str]]:
    """Returns the model, and a function for its encoders' hash, which format 1 did not store."""
    tree, notes, album = _newest_state(path)
    variables: checkpoints.Tree = {}
    about: dict[str, Any] = {"encoders": []}
    if notes["encoders"]:
        is_hashed = "sha256" in checkpoints.notes(path / "encoder")
        variables, about = _read(path / "encoder", with_weights or not is_hashed)

    def encoder_hash() -> str:
        return about.get("sha256") or fingerprint(about["encoders"], variables)

    def encoder(entry: dict[str, Any]) -> Frozen:
        return _encoder(tuples(entry), variables[entry["name"]] if with_weights else UNREAD)

    if "encoder_sha256" in notes:
        belongs = notes["encoder_sha256"] == encoder_hash()
    else:
        belongs = not notes["encoders"] or not ("sha256" in about or _is_a_mixture(path))
    require(
        belongs,
        f"the newest state in {path} belongs to another encoder: two models were copied into one "
        "folder; copy the one that you want into an empty folder",
    )
    kind = notes["method"]["kind"]
    require(
        kind in KINDS,
        f"the model's method, {kind!r}, is not in KINDS; run the file that defines it",
    )
    method = kinds.from_dict({**KINDS[kind].if_not_saved, **tuples(notes["method"])}, KINDS)
    state = State(**jax.device_put(containers.from_plain(tree, type(method).fit.__globals__)))
    totals = state.statistics.get("total", state.weights)  # Older models have no "widths".
    confidence = notes.get("confidence")
    model = Model(
        encoders={entry["name"]: encoder(entry) for entry in about["encoders"]},
        method=method,
        state=state,
        widths=tuple(notes.get("widths") or (x.shape[1] for x in jax.tree.leaves(totals))),
        format=notes["format"],
        album=album,
        confidence=Confidence(**tuples(confidence)) if confidence else None,
        **(classes_of(album) if album else _classes_of_sums(notes)),
    )
    return model, encoder_hash


def _classes_of_sums(notes: dict[str, Any]) -> dict[str, Any]:
    return {
        "names": tuple(notes["names"]),
        "image_hashes": tuple(map(tuple, notes["image_hashes"])),
        "arrivals": tuple(notes["arrivals"]),
        "lenders": tuple((row, tuple(map(tuple, x))) for row, x in notes.get("lenders", ())),
        "base_rows": notes.get("base_rows", len(notes["names"])),
    }


def _encoders_as_saved(model: Model) -> tuple[list[dict[str, Any]], checkpoints.Tree]:
    require_weights(model.encoders)
    entries = [_entry(name, encoder) for name, encoder in model.encoders.items()]
    return entries, jax.device_get({name: e.variables for name, e in model.encoders.items()})


def _entry(name: str, encoder: Frozen) -> dict[str, Any]:
    module = encoder.module
    return {
        "name": name,
        "settings": dataclasses.asdict(dataclasses.replace(module.settings, weights="")),
        "network": module.config.to_dict(),
        "preprocessing": dataclasses.asdict(module.preprocessing),
        "classes": module.classes,
        "classifier_is_stale": encoder.classifier_is_stale,
        **({"int8": True} if module.int8 else {}),
    }


def _encoder(entry: dict[str, Any], variables: checkpoints.Tree) -> Frozen:
    """The inverse of `_entry`. The defaults are what older models, which lack a key, meant."""
    settings = EncoderSettings(**entry["settings"])
    config = NetworkConfig.from_dict(settings.network, entry.get("network", {}))
    preprocessing = Preprocessing(**{"ignore_profiles": True, **entry["preprocessing"]})
    module = Encoder(settings, preprocessing, entry["classes"], config=config, int8="int8" in entry)
    is_stale = entry.get("classifier_is_stale", settings.stages[-1:] != ("supervised",))
    return Frozen(module, jax.device_put(variables), is_stale)


def _is_a_mixture(path: epath.Path) -> bool:
    """Returns whether one model was copied over another, and left it a state of its own."""
    has_several = len(checkpoints.steps(path / "state")) > 1
    return has_several and checkpoints.was_copied_over(path / "encoder")


def _save_state(
    path: epath.Path, step: int, model: Model, encoder_hash: str, files: albums.Files
) -> None:
    used = table.map_rows(lambda column: column[: len(model.names)], jax.device_get(model.state))
    notes = {
        "format": FORMAT,
        "encoders": list(model.encoders),
        "encoder_sha256": encoder_hash,
        "method": method_to_dict(model.method),
        "widths": model.widths,
    }
    tree = containers.to_plain(used._asdict())
    if model.album:
        notes["confidence"] = model.confidence and model.confidence._asdict()
        with albums.saving(path / "vectors", model.album, files) as album:
            checkpoints.save_step(path / "state", step, tree, notes | {"album": album})
    else:
        fields = "names", "image_hashes", "arrivals", "lenders", "base_rows"
        notes |= {field: getattr(model, field) for field in fields}
        checkpoints.save_step(path / "state", step, tree, notes)


def _newest_step(path: epath.Path) -> epath.Path:
    steps = checkpoints.steps(path / "state")
    hint = f"; did you mean {path / 'model'}?" if exists(path / "model") else ""
    require(steps, f"there is no model in {path}{hint}")
    return steps[-1]


def _newest_state(path: epath.Path) -> tuple[checkpoints.Tree, dict[str, Any], Album | None]:
    """Reads again if a writer replaced the state meanwhile, whatever came of that read."""
    while True:
        step = _newest_step(path)
        try:
            _require_format(path, checkpoints.notes(step).get("format", FORMAT))
            tree, notes = _read(step)
            album = albums.load(path / "vectors", notes["album"]) if "album" in notes else None
            if _newest_step(path) == step:
                return tree, notes, album
        except Exception:
            if _newest_step(path) == step:
                raise


def _require_format(path: epath.Path, version: object) -> None:
    advice = "run its experiment again" if version == 0 else "upgrade fscil-jax to open it"
    require(
        version in range(1, FORMAT + 1),
        f"the model in {path} has format {version}; this version reads 1 to {FORMAT}; {advice}",
    )


def _read(path: epath.Path, with_arrays: bool = True) -> tuple[checkpoints.Tree, dict[str, Any]]:
    try:
        return checkpoints.load(path, with_arrays)
    except UserError as error:
        raise UserError(f"the model's {path} is damaged; restore it, or fit a new model") from error
