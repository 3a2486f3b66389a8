"""The knowledge base: frozen encoders, a method and its class table, as a folder.

encoder/      the encoders' variables, and JSON of their settings and preprocessing
state/<n>/    the method's state, and JSON of its settings and the classes

A state appears in one rename, after it has been read back, and the one before is removed after
that. So the highest number is always whole, writers need a lock only against each other, and
readers need none. A state holds the hash of its encoders, and opens with no others.
"""

import dataclasses
import os
import reprlib
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
from etils import epath

from fscil_jax.errors import UserError, require
from fscil_jax.methods import method_from_dict, method_to_dict
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.paths import PathLike, as_path
from fscil_jax.storage import checkpoints, locks
from fscil_jax.storage.workdir import fingerprint, tuples

FORMAT = 2
_UNFINISHED = ".unfinished"  # Marks a folder whose first save has not ended.
_HARMLESS = (".lock", ".DS_Store", "Thumbs.db", "desktop.ini")


class KnowledgeBase(NamedTuple):
    """All that prediction needs. Row `i` of the state is the class `names[i]`.

    A removed class leaves an unseen row, whose name is empty. The state may have spare rows.
    """

    encoders: Mapping[str, Frozen]  # Empty if the model was fitted on feature vectors.
    method: Method
    state: State
    names: tuple[str, ...]
    image_hashes: tuple[tuple[str, ...], ...]  # Of the images in each class's statistics.
    arrivals: tuple[int, ...]  # The session that last wrote each row; 0 is the base session.
    # What `explain` showed for a row before the classes that it attends to changed: (row, share).
    lenders: tuple[tuple[int, tuple[tuple[int, float], ...]], ...] = ()
    format: int = FORMAT  # Of the state that it was read from.

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes that it can predict."""
        return tuple(name for name in self.names if name)

    def __repr__(self) -> str:
        return f"KnowledgeBase({len(self.classes)} classes, {self.method})"


def require_model(value: object) -> None:
    """Raises unless a caller's argument is a model."""
    hint = "; open it with fscil.load" if isinstance(value, str | os.PathLike) else ""
    require(
        isinstance(value, KnowledgeBase),
        f"the first argument must be a model, not {reprlib.repr(value)}{hint}",
    )


def exists(folder: PathLike) -> bool:
    """Returns whether a model has been saved in `folder`."""
    return bool(checkpoints.steps(as_path(folder) / "state"))


def require_vacant(folder: PathLike) -> None:
    """Raises unless a new model can be saved in `folder` with nothing lost."""
    path = as_path(folder)
    require(not exists(path), f"{path} already holds a model; add to it, or choose another folder")
    require(path.is_dir() or not path.exists(), f"{path} is a file; a model needs a new folder")
    held = {entry.name for entry in path.iterdir()} if path.exists() else set()
    require(
        _UNFINISHED in held or held <= set(_HARMLESS),
        f"{path} holds other files; a model needs a new or an empty folder",
    )


def save(knowledge: KnowledgeBase, folder: PathLike) -> None:
    """Writes a model to a new or empty folder. It never overwrites one; see `update`."""
    require_model(knowledge)
    path = as_path(folder)
    encoders = [
        {
            "name": name,
            "settings": dataclasses.asdict(dataclasses.replace(module.settings, weights="")),
            "preprocessing": dataclasses.asdict(module.preprocessing),
            "classes": module.classes,
        }
        for name, (module, _) in knowledge.encoders.items()
    ]
    variables = jax.device_get({name: e.variables for name, e in knowledge.encoders.items()})
    sha256 = fingerprint(encoders, variables)
    require_vacant(path)
    path.mkdir(parents=True, exist_ok=True)
    with locks.locked(path):
        require_vacant(path)
        (path / _UNFINISHED).touch()
        (path / "encoder").rmtree(missing_ok=True)
        if encoders:
            checkpoints.save(path / "encoder", variables, {"encoders": encoders, "sha256": sha256})
        _save_state(path, 0, knowledge, sha256)
        (path / _UNFINISHED).unlink()


def load(folder: PathLike) -> KnowledgeBase:
    """Returns the model in `folder`, at its newest state."""
    return _load(as_path(folder))[0]


def update(folder: PathLike, change: Callable[[KnowledgeBase], KnowledgeBase]) -> KnowledgeBase:
    """Replaces the model in `folder` by `change(model)`, while other writers wait their turn."""
    path = as_path(folder)
    _newest_step(path)  # Refuse another folder before leaving a lock file in it.
    with locks.locked(path):
        old, encoder_hash = _load(path)
        step = _newest_step(path)
        checksums = checkpoints.checksums(step)
        new = change(old)
        require(
            isinstance(new, KnowledgeBase) and new.encoders is old.encoders,
            "an update must return a model that derives from the one it is given",
        )
        if new is old:
            return old
        # A program that knows nothing of the lock, such as `cp`, may have been here.
        require(
            (_newest_step(path), checkpoints.checksums(step)) == (step, checksums),
            f"another program replaced the model in {path} meanwhile; try again",
        )
        _save_state(path, int(step.name) + 1, new, encoder_hash())
    return new._replace(format=FORMAT)


def _load(path: epath.Path) -> tuple[KnowledgeBase, Callable[[], str]]:
    """Returns the model, and a function for its encoders' hash, which format 1 did not store."""
    state, notes = _newest_state(path)
    variables, about = _read(path / "encoder") if notes["encoders"] else ({}, {"encoders": []})

    def encoder_hash() -> str:
        return about.get("sha256") or fingerprint(about["encoders"], variables)

    if "encoder_sha256" in notes:
        belongs = notes["encoder_sha256"] == encoder_hash()
    else:
        belongs = not notes["encoders"] or not ("sha256" in about or _is_a_mixture(path))
    require(
        belongs,
        f"the newest state in {path} belongs to another encoder: two models were copied into one "
        "folder; copy the one that you want into an empty folder",
    )
    encoders = {}
    for entry in map(tuples, about["encoders"]):
        # An encoder of format 1 learned its classes from pictures without their colour profiles.
        preprocessing = Preprocessing(**{"ignore_profiles": True, **entry["preprocessing"]})
        module = Encoder(EncoderSettings(**entry["settings"]), preprocessing, entry["classes"])
        encoders[entry["name"]] = Frozen(module, variables[entry["name"]])
    lenders = notes.get("lenders", ())
    knowledge = KnowledgeBase(
        encoders=types.MappingProxyType(encoders),
        method=method_from_dict(tuples(notes["method"])),
        state=State(**jax.device_put(state)),
        names=tuple(notes["names"]),
        image_hashes=tuple(map(tuple, notes["image_hashes"])),
        arrivals=tuple(notes["arrivals"]),
        lenders=tuple((row, tuple(map(tuple, shares))) for row, shares in lenders),
        format=notes["format"],
    )
    return knowledge, encoder_hash


def _is_a_mixture(path: epath.Path) -> bool:
    """Returns whether one model was copied over another, and left it a state of its own."""
    has_several = len(checkpoints.steps(path / "state")) > 1
    return has_several and checkpoints.was_copied_over(path / "encoder")


def _save_state(path: epath.Path, step: int, knowledge: KnowledgeBase, encoder_hash: str) -> None:
    shared, statistics, weights = jax.device_get(knowledge.state)
    used = jax.tree.map(lambda rows: rows[: len(knowledge.names)], (statistics, weights))
    notes = {
        "format": FORMAT,
        "encoders": list(knowledge.encoders),
        "encoder_sha256": encoder_hash,
        "method": method_to_dict(knowledge.method),
        "names": knowledge.names,
        "image_hashes": knowledge.image_hashes,
        "arrivals": knowledge.arrivals,
        "lenders": knowledge.lenders,
    }
    checkpoints.save_step(path / "state", step, State(shared, *used)._asdict(), notes)


def _newest_step(path: epath.Path) -> epath.Path:
    steps = checkpoints.steps(path / "state")
    hint = f"; did you mean {path / 'model'}?" if exists(path / "model") else ""
    require(steps, f"there is no model in {path}{hint}")
    return steps[-1]


def _newest_state(path: epath.Path) -> tuple[checkpoints.Tree, dict[str, Any]]:
    """Reads again if a writer replaced the state meanwhile, whatever came of that read."""
    while True:
        step = _newest_step(path)
        try:
            _require_format(path, checkpoints.notes(step).get("format", FORMAT))
            state = _read(step)
            if _newest_step(path) == step:
                return state
        except Exception:
            if _newest_step(path) == step:
                raise


def _require_format(path: epath.Path, version: object) -> None:
    advice = "run its experiment again" if version == 0 else "upgrade fscil-jax to open it"
    require(
        version in range(1, FORMAT + 1),
        f"the model in {path} has format {version}; this version reads 1 to {FORMAT}; {advice}",
    )


def _read(path: epath.Path) -> tuple[checkpoints.Tree, dict[str, Any]]:
    try:
        return checkpoints.load(path)
    except UserError as error:
        raise UserError(f"the model's {path} is damaged; restore it, or fit a new model") from error
