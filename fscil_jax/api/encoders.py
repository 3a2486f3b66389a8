"""The encoder of a new model: pretrained, taken from another model, or trained on the spot."""

import os
from collections.abc import Mapping

import numpy as np

from fscil_jax import hardware, trainer
from fscil_jax.api import features
from fscil_jax.api.inputs import Examples
from fscil_jax.data import images
from fscil_jax.errors import require
from fscil_jax.methods.method import Method
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen
from fscil_jax.models.networks import NETWORKS
from fscil_jax.storage import knowledge_base, pretrained
from fscil_jax.storage.knowledge_base import KnowledgeBase
from fscil_jax.training.supervised import Recipe, supervised_task

Choice = str | os.PathLike[str] | KnowledgeBase


def of_model(choice: Choice) -> Mapping[str, Frozen]:
    """Returns the encoders of a model, or of the one in a folder."""
    if isinstance(choice, KnowledgeBase):
        return choice.encoders
    require(
        isinstance(choice, str | os.PathLike) and knowledge_base.exists(choice),
        f"the encoder must be a model's folder or one of {', '.join(NETWORKS)}, not {choice!r}",
    )
    return knowledge_base.load(choice).encoders


def new(
    choice: str, method: Method, given: Examples, weights: str, epochs: int
) -> Mapping[str, Frozen]:
    """Returns a network as the frozen encoder for `given`, whose images `method` will read."""
    is_trained = NETWORKS[choice].published is None
    stages = ("supervised",) if is_trained else ()
    settings = EncoderSettings(choice, weights, head="cosine", stages=stages)
    module = Encoder(settings, settings.preprocessing(), len(given.names))
    features.views_by_encoder({"main": Frozen(module, {})}, method)
    files = features.as_files(given.items)
    features.require_openable(files)
    if is_trained:
        return {"main": _trained(module, files, given.labels, epochs)}
    return {"main": Frozen(module, pretrained.initial_variables(module, seed=0))}


def _trained(module: Encoder, files: images.Files, labels: np.ndarray, epochs: int) -> Frozen:
    require(module.classes > 1, "training an encoder needs at least two classes")
    recipe = Recipe(
        epochs=epochs, schedule="one_cycle", learning_rate=0.2, nesterov=True, muon_rate=0.05
    )
    machine, preprocessing = hardware.detect(), module.preprocessing
    prepared = images.Prepared(files, np.arange(len(files)), preprocessing, preprocessing.resize)
    source = prepared.kept(machine.room_for_images())
    task = supervised_task(module.clone(arithmetic=machine.arithmetic), recipe, 0, source, labels)
    return Frozen(module, trainer.train_unsaved(task, "training", machine))
