"""Accuracy on corrupted test images (BiAG's Table XIII)."""

import functools

import jax
import numpy as np

from fscil_jax.data.corruptions import CORRUPTIONS
from fscil_jax.runner import stages
from fscil_jax.runner.analyses.study import Study
from fscil_jax.tables import Table


def noise(study: Study) -> list[Table]:
    """Returns the main method's accuracies. The base images and the shots stay clean."""
    (name, method), experiment = study.main, study.run.experiment
    read = {experiment.locate(view)[0] for view in jax.tree.leaves(method.views)}
    rows = {"none": study.measure(name, method)}
    for kind, corrupt in CORRUPTIONS.items():

        @functools.wraps(corrupt)
        def alter(pixels: np.ndarray, row: int, kind: str = kind) -> np.ndarray:
            return CORRUPTIONS[kind](np.random.default_rng(row), pixels)

        features = {
            encoder: study.features[encoder]
            | stages.embed(study.run, encoder, study.encoders[encoder], ("test",), alter)
            for encoder in sorted(read)
        }
        rows[kind] = study.measure(name, method, features)
    return [study.table(f"{name} on corrupted test images", "Noise", rows)]
