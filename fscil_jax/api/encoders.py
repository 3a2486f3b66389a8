"""The encoder of a new model: pretrained, taken from another model, or trained on the spot."""

import os
from collections.abc import Mapping

import jax
import numpy as np

from fscil_jax import hardware, pipeline
from fscil_jax.api import features
from fscil_jax.api.inputs import Examples
from fscil_jax.data.protocol import Part
from fscil_jax.errors import require
from fscil_jax.methods.method import Method
from fscil_jax.model import Model
from fscil_jax.models.encoder import EncoderSettings, Frozen
from fscil_jax.models.networks import NETWORKS
from fscil_jax.paths import expanded
from fscil_jax.storage import initial, knowledge_base, pretrained, repositories
from fscil_jax.training.supervised import Recipe

Choice = str | os.PathLike[str] | Model


def is_network(choice: Choice) -> bool:
    """Returns whether the choice names a network or its files, and not a model."""
    if not isinstance(choice, str | os.PathLike):
        return False
    if isinstance(choice, str) and (choice in NETWORKS or choice.startswith(pretrained.HUB)):
        return True
    path = expanded(choice)
    if knowledge_base.exists(choice) or knowledge_base.exists(path / "model"):
        return False  # A run's folder has a config.json too.
    files = path.iterdir() if path.is_dir() else [path]
    suffixes = (".safetensors", *repositories.PICKLES)
    return any(
        f.is_file() and (f.name == repositories.CONFIG or f.suffix in suffixes) for f in files
    )


def of_model(choice: Choice) -> Mapping[str, Frozen]:
    """Returns the encoders of a model, or of the one in a folder, for use with other classes."""
    require(
        isinstance(choice, Model)
        or (isinstance(choice, str | os.PathLike) and knowledge_base.exists(choice)),
        f"the encoder must be a model's folder or one of {', '.join(NETWORKS)}, "
        f"{pretrained.CHOICES}, not {choice!r}",
    )
    model = choice if isinstance(choice, Model) else knowledge_base.load(choice)
    return {name: e._replace(classifier_is_stale=True) for name, e in model.encoders.items()}


def new(
    choice: str, method: Method, given: Examples, weights: str, epochs: int
) -> Mapping[str, Frozen]:
    """Returns a network as the frozen encoder for `given`, whose images `method` will read."""
    files = features.as_files(given.items)
    features.require_openable(files)
    is_trained = choice in NETWORKS and NETWORKS[choice].published is None
    stages = ("supervised",) if is_trained else ()
    settings = EncoderSettings(choice, weights, head="cosine", stages=stages)
    encoder = initial.encoder(settings, None, given.names, seed=0)
    features.read_by(method, {"main": encoder})  # It raises if a view is missing.
    if is_trained:
        require(len(given.names) > 1, "training an encoder needs at least two classes")
        recipe = Recipe(
            epochs=epochs, schedule="one_cycle", learning_rate=0.2, nesterov=True, muon_rate=0.05
        )
        everything = Part(np.arange(len(files)), given.labels)
        encoder = pipeline.train_encoder(encoder, recipe, 0, files, everything, hardware.detect())
    return {"main": encoder._replace(variables=jax.device_put(encoder.variables))}
