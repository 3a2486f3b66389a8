"""The encoder of a new model: pretrained, taken from another model, or trained on the spot."""

import dataclasses
import os
from collections.abc import Mapping

import jax
import numpy as np

from fscil_jax import hardware, pipeline
from fscil_jax.api import features
from fscil_jax.api.inputs import Examples
from fscil_jax.data.protocol import Part
from fscil_jax.errors import require
from fscil_jax.methods.method import JOIN, Method
from fscil_jax.model import Model, require_weights
from fscil_jax.models.encoder import EncoderSettings, Frozen
from fscil_jax.models.networks import NETWORKS
from fscil_jax.models.vit import ViT
from fscil_jax.paths import as_path, expanded
from fscil_jax.storage import initial, knowledge_base, pretrained, repositories
from fscil_jax.training.supervised import Recipe

Choice = str | os.PathLike[str] | Model

DEFAULT = "siglip_dinov2"
FAST = "dinov2_small"
# These networks see the whole picture, and are read in these views.
_VIEWS = {"siglip_b16": "last", FAST: "last+centre"}
_NETWORKS = {DEFAULT: ("siglip_b16", FAST), FAST: (FAST,), "siglip_b16": ("siglip_b16",)}


def is_network(choice: Choice) -> bool:
    """Returns whether the choice names a network or its files, and not a model."""
    if not isinstance(choice, str | os.PathLike):
        return False
    if isinstance(choice, str) and (
        choice in {*NETWORKS, DEFAULT} or choice.startswith(pretrained.HUB)
    ):
        return True
    path = as_path(choice)
    if knowledge_base.exists(choice) or knowledge_base.exists(path / "model"):
        return False  # A run's folder has a config.json too.
    files = path.iterdir() if path.is_dir() else [path]
    suffixes = (".safetensors", *repositories.PICKLES)
    return any(
        f.exists() and not f.is_dir() and (f.name == repositories.CONFIG or f.suffix in suffixes)
        for f in files
    )


def model_of(choice: Choice) -> Model:
    """Returns the model whose encoders are to be reused, with none of its own classifiers."""
    require(
        isinstance(choice, Model)
        or (isinstance(choice, str | os.PathLike) and knowledge_base.exists(choice)),
        f"the encoder must be a model's folder or one of {', '.join(NETWORKS)}, {DEFAULT}, "
        f"{pretrained.CHOICES}, not {choice!r}",
    )
    model = choice if isinstance(choice, Model) else knowledge_base.load(choice)
    require_weights(model.encoders)
    stale = {name: e._replace(classifier_is_stale=True) for name, e in model.encoders.items()}
    return model._replace(encoders=stale)


def reading(method: Method, choice: str | Model) -> Method:
    """Returns the method with the view that suits the encoder, unless it was given its own."""
    views = {name: _view(networks) for name, networks in _NETWORKS.items()}
    view = choice.method.view if isinstance(choice, Model) else views.get(choice, "")
    is_free = isinstance(method.views, str) and method.view == type(method).view
    return dataclasses.replace(method, view=view) if view in views.values() and is_free else method


def new(
    choice: str, method: Method, given: Examples, weights: str, epochs: int, int8: bool | None
) -> Mapping[str, Frozen]:
    """Returns a network as the frozen encoder for `given`, whose images `method` will read."""
    files = features.as_files(given.items)
    features.require_openable(files)
    if choice in _NETWORKS:
        whole = _for_whole_pictures(_NETWORKS[choice], method, given, weights)
        int8 = choice == DEFAULT if int8 is None else int8
        return {name: _rounding(encoder, int8) for name, encoder in whole.items()}
    is_trained = choice in NETWORKS and NETWORKS[choice].published is None
    stages = ("supervised",) if is_trained else ()
    settings = EncoderSettings(choice, weights, head="cosine", stages=stages)
    encoder = _rounding(initial.encoder(settings, None, given.names, seed=0), bool(int8))
    features.read_by(method, {"main": encoder})  # It raises if a view is missing.
    if is_trained:
        require(len(given.names) > 1, "training an encoder needs at least two classes")
        recipe = Recipe(
            epochs=epochs, schedule="one_cycle", learning_rate=0.2, nesterov=True, muon_rate=0.05
        )
        everything = Part(np.arange(len(files)), given.labels)
        encoder = pipeline.train_encoder(encoder, recipe, 0, files, everything, hardware.detect())
    return {"main": encoder._replace(variables=jax.device_put(encoder.variables))}


def _for_whole_pictures(
    networks: tuple[str, ...], method: Method, given: Examples, weights: str
) -> dict[str, Frozen]:
    """Returns pretrained networks that stretch a picture, since a crop would lose its edges."""
    encoders, read = {}, method.views_by_encoder(names := _names(networks))
    for name, network in zip(names, networks, strict=True):
        if name == "main" or name in read:
            copy = str(expanded(weights) / network) if weights and networks[1:] else weights
            settings = EncoderSettings(network, copy, head="cosine", stages=())
            encoder = initial.encoder(settings, None, given.names, seed=0)
            usual = encoder.module.preprocessing
            whole = dataclasses.replace(usual, resize=usual.size, fit="stretch")
            module = encoder.module.clone(preprocessing=whole)
            encoders[name] = Frozen(module, jax.device_put(encoder.variables), True)
    features.read_by(method, encoders)  # It raises if a view is missing.
    return encoders


def _rounding(encoder: Frozen, int8: bool) -> Frozen:
    """A model that starts in floating point stays so, even if it moves to a machine with int8."""
    module = encoder.module
    is_frozen_transformer = isinstance(module.config.module, ViT) and not module.settings.stages
    require(is_frozen_transformer or not int8, "int8 is for pretrained transformers only")
    return encoder._replace(module=module.clone(int8=int8 and hardware.detect().has_int8))


def _names(networks: tuple[str, ...]) -> list[str]:
    return ["main", *networks[1:]]


def _view(networks: tuple[str, ...]) -> str:
    return JOIN.join(f"{a}/{_VIEWS[b]}" for a, b in zip(_names(networks), networks, strict=True))
