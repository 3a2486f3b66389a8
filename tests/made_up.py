"""Finished runs of made-up accuracies, which take no training."""

import copy
import json
import types

import numpy as np

from fscil_jax.metrics import Accuracies
from fscil_jax.runner import results
from fscil_jax.storage import workdir

SETTINGS = {
    "data": {"name": "toy", "seed": 0, "base_images": 0, "pool": 0},
    "train": {"kind": "supervised", "epochs": 4},
    "seed": 0,
}
SPLIT = {
    "standard": False,
    "sha256": "a" * 64,
    "data": "toy",
    "validation": False,
    "base_images": 600,
    "pool_images": 400,
    "test_images": 100,
}
SCRATCH = {"network": "tiny", "size": 32, "weights": None}
FEATURES = {"network": None, "size": None, "weights": None, "features": "f.npz", "sha256": "f" * 64}


def method(accuracy):
    """Returns a method's entry, from [1 + draws, sessions] whose first row is the split's own."""
    accuracy = np.array(accuracy, float)
    split = types.SimpleNamespace(base_classes=60, ways=5, sessions=accuracy.shape[1] - 1)
    others = [accuracy * share for share in (1.0, 0.5, 0.6, 0.4)]
    for values in others[1:]:
        values[:, 0] = np.nan
    return results.describe_method(Accuracies(accuracy, *others), split)


def ending(own, *drawn, sessions=3):
    """Returns a method that falls in a straight line from 80 to each of these last accuracies."""
    return method([np.linspace(80, last, sessions) for last in (own, *drawn)])


def without_lists(entry):
    """Returns a method's entry as version 0.5 wrote it."""
    kept = {k: v for k, v in entry["draws"].items() if k.endswith(("count", "_mean", "_std"))}
    return entry | {"draws": kept}


def write(folder, methods, settings=None, split=None, encoder=SCRATCH, data_sha256="d"):
    """Writes a run and returns its folder. `settings` has dotted names."""
    config = copy.deepcopy(SETTINGS)
    for name, value in (settings or {}).items():
        *path, last = name.split(".")
        section = config
        for key in path:
            section = section.setdefault(key, {})
        section[last] = value
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config | {"data_sha256": data_sha256}))
    outcome = {"methods": methods, "split": SPLIT | (split or {}), "encoders": {"main": encoder}}
    workdir.write_json(folder / "results.json", outcome)
    return folder


PLAIN = {"prototype": ending(50, 50, 52, 54, 56), "teen": ending(56, 51, 54, 57, 62)}
