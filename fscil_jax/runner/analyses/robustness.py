"""Accuracy on corrupted test images (BiAG's Table XIII)."""

import functools
from collections.abc import Callable

import numpy as np

from fscil_jax.data.corruptions import CORRUPTIONS
from fscil_jax.errors import require
from fscil_jax.runner import stages
from fscil_jax.runner.analyses.study import Study
from fscil_jax.tables import Table


def noise(study: Study) -> list[Table]:
    """Returns the main method's accuracies. The base images and the shots stay clean."""
    name, method = study.main
    read = method.views_by_encoder(study.run.experiment.encoders)
    problem = f"this analysis changes the images, but {name} reads a file of features"
    require(read.keys() <= study.encoders.keys(), problem)
    rows = {"none": study.measure(name, method)}
    for kind, corrupt in CORRUPTIONS.items():
        alter = functools.partial(_corrupted, corrupt)
        features = {
            encoder: study.features[encoder]
            | stages.embed(study.run, encoder, study.encoders[encoder], ("test",), alter)
            for encoder in sorted(read)
        }
        rows[kind] = study.measure(name, method, features)
    return [study.table(f"{name} on corrupted test images", "Noise", rows)]


def _corrupted(corrupt: Callable[..., np.ndarray], pixels: np.ndarray, row: int) -> np.ndarray:
    return corrupt(np.random.default_rng(row), pixels)
