"""The knowledge base: frozen encoders, a method and its class table, as a folder.

encoder/      the encoders' variables, and JSON of their settings and preprocessing
state/<n>/    the method's state, and JSON of its settings and the classes
"""

import dataclasses
import pathlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fscil_jax.errors import require
from fscil_jax.methods import method_from_dict, method_to_dict
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen, Preprocessing
from fscil_jax.storage import checkpoints

FORMAT = 0  # Provisional: later formats need not open it.


class KnowledgeBase(NamedTuple):
    """All that prediction needs. Row `i` of the state is the class `names[i]`."""

    encoders: dict[str, Frozen]
    method: Method
    state: State
    names: tuple[str, ...]
    image_hashes: tuple[tuple[str, ...], ...]  # Of the images in each class's statistics.


def save(path: pathlib.Path, knowledge: KnowledgeBase) -> None:
    """Writes a new folder, which appears whole or not at all."""
    encoders = [
        {
            "name": name,
            "settings": dataclasses.asdict(module.settings),
            "preprocessing": dataclasses.asdict(module.preprocessing),
            "classes": module.classes,
        }
        for name, (module, _) in knowledge.encoders.items()
    ]
    variables = {name: frozen.variables for name, frozen in knowledge.encoders.items()}
    notes = {
        "format": FORMAT,
        "method": method_to_dict(knowledge.method),
        "names": knowledge.names,
        "image_hashes": knowledge.image_hashes,
    }
    with checkpoints.whole(path) as folder:
        checkpoints.save(folder / "encoder", variables, {"encoders": encoders})
        checkpoints.save_step(folder / "state", 0, knowledge.state._asdict(), notes)


def load(path: pathlib.Path | str) -> KnowledgeBase:
    """Returns the knowledge base in `path`, at its newest state."""
    path = pathlib.Path(path)
    states = checkpoints.steps(path / "state")
    require(states, f"{path} is not a knowledge base: it has no saved state")
    state, notes = checkpoints.load(states[-1])
    require(notes["format"] == FORMAT, f"{path} has format {notes['format']}; upgrade fscil-jax")
    variables, about = checkpoints.load(path / "encoder")

    def frozen(entry: dict[str, Any]) -> Frozen:
        settings = EncoderSettings(**_tuples(entry["settings"]))
        module = Encoder(
            settings, Preprocessing(**_tuples(entry["preprocessing"])), entry["classes"]
        )
        return Frozen(module, variables[entry["name"]])

    return KnowledgeBase(
        encoders={entry["name"]: frozen(entry) for entry in about["encoders"]},
        method=method_from_dict(_tuples(notes["method"])),
        state=State(**jax.tree.map(jnp.asarray, state)),
        names=tuple(notes["names"]),
        image_hashes=tuple(map(tuple, notes["image_hashes"])),
    )


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    """JSON turns the settings' tuples into lists."""
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }
