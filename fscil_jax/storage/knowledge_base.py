"""The knowledge base: frozen encoders, a method and its class table, as a folder.

encoder/      the encoders' variables, and JSON of their settings and preprocessing
state/<n>/    the method's state, and JSON of its settings and the classes

A state appears in one rename, and the one before is removed after that. So the highest number is
always whole, writers need a lock only against each other, and readers need none.
"""

import contextlib
import dataclasses
import os
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import filelock
import jax
from etils import epath

from fscil_jax import progress
from fscil_jax.errors import UserError, require
from fscil_jax.methods import method_from_dict, method_to_dict
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.storage import checkpoints
from fscil_jax.storage.checkpoints import PathLike
from fscil_jax.storage.workdir import tuples

FORMAT = 1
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

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes that it can predict."""
        return tuple(name for name in self.names if name)

    def __repr__(self) -> str:
        return f"KnowledgeBase({len(self.classes)} classes, {self.method})"


def exists(folder: PathLike) -> bool:
    """Returns whether a model has been saved in `folder`."""
    return bool(checkpoints.steps(epath.Path(folder).expanduser() / "state"))


def require_vacant(folder: PathLike) -> None:
    """Raises unless a new model can be saved in `folder` with nothing lost."""
    path = epath.Path(folder).expanduser()
    require(not exists(path), f"{path} already holds a model; add to it, or choose another folder")
    require(path.is_dir() or not path.exists(), f"{path} is a file; a model needs a new folder")
    held = {entry.name for entry in path.iterdir()} if path.exists() else set()
    require(
        _UNFINISHED in held or held <= set(_HARMLESS),
        f"{path} holds other files; a model needs a new or an empty folder",
    )


def save(knowledge: KnowledgeBase, folder: PathLike) -> None:
    """Writes a model to a new or empty folder. It never overwrites one; see `update`."""
    path = epath.Path(folder).expanduser()
    encoders = [
        {
            "name": name,
            "settings": dataclasses.asdict(dataclasses.replace(module.settings, weights="")),
            "preprocessing": dataclasses.asdict(module.preprocessing),
            "classes": module.classes,
        }
        for name, (module, _) in knowledge.encoders.items()
    ]
    require_vacant(path)
    path.mkdir(parents=True, exist_ok=True)
    with _locked(path):
        require_vacant(path)
        (path / _UNFINISHED).touch()
        (path / "encoder").rmtree(missing_ok=True)
        if encoders:
            variables = {name: frozen.variables for name, frozen in knowledge.encoders.items()}
            checkpoints.save(path / "encoder", variables, {"encoders": encoders})
        _save_state(path, 0, knowledge)
        (path / _UNFINISHED).unlink()


def load(folder: PathLike) -> KnowledgeBase:
    """Returns the model in `folder`, at its newest state."""
    path = epath.Path(folder).expanduser()
    state, notes = _newest_state(path)
    encoders = {}
    if notes["encoders"]:
        variables, about = _read(path / "encoder")
        for entry in map(tuples, about["encoders"]):
            settings, preprocessing = entry["settings"], Preprocessing(**entry["preprocessing"])
            module = Encoder(EncoderSettings(**settings), preprocessing, entry["classes"])
            encoders[entry["name"]] = Frozen(module, variables[entry["name"]])
    return KnowledgeBase(
        encoders=types.MappingProxyType(encoders),
        method=method_from_dict(tuples(notes["method"])),
        state=State(**jax.device_put(state)),
        names=tuple(notes["names"]),
        image_hashes=tuple(map(tuple, notes["image_hashes"])),
        arrivals=tuple(notes["arrivals"]),
    )


def update(folder: PathLike, change: Callable[[KnowledgeBase], KnowledgeBase]) -> KnowledgeBase:
    """Replaces the model in `folder` by `change(model)`, while other writers wait their turn."""
    path = epath.Path(folder).expanduser()
    _newest_step(path)  # Refuse another folder before leaving a lock file in it.
    with _locked(path):
        old = load(path)
        new = change(old)
        require(new.encoders is old.encoders, "an update must derive from the model it is given")
        if new is not old:
            _save_state(path, int(_newest_step(path).name) + 1, new)
    return new


def _save_state(path: epath.Path, step: int, knowledge: KnowledgeBase) -> None:
    shared, statistics, weights = jax.device_get(knowledge.state)
    used = jax.tree.map(lambda rows: rows[: len(knowledge.names)], (statistics, weights))
    notes = {
        "format": FORMAT,
        "encoders": list(knowledge.encoders),
        "method": method_to_dict(knowledge.method),
        "names": knowledge.names,
        "image_hashes": knowledge.image_hashes,
        "arrivals": knowledge.arrivals,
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
        version == FORMAT,
        f"the model in {path} has format {version}, and this version reads {FORMAT}; {advice}",
    )


def _read(path: epath.Path) -> tuple[checkpoints.Tree, dict[str, Any]]:
    try:
        return checkpoints.load(path)
    except UserError as error:
        raise UserError(f"the model's {path} is damaged; restore it, or fit a new model") from error


@contextlib.contextmanager
def _locked(path: epath.Path) -> Iterator[None]:
    if "://" in os.fspath(path):  # Buckets have no locks.
        yield
        return
    lock = filelock.FileLock(path / ".lock")
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.log.info("waiting for another writer of %s", path)
        held = lock.acquire()
    with held:
        yield
