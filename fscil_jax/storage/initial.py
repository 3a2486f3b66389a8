"""An encoder before its first training stage: random, pretrained, or from a saved model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from fscil_jax.errors import require
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen
from fscil_jax.models.network_config import NetworkConfig
from fscil_jax.models.networks import NETWORKS, Network
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.storage import knowledge_base, pretrained, repositories


def encoder(
    settings: EncoderSettings,
    data: Preprocessing | None,
    classes: Sequence[str],
    seed: int,
    name: str = "main",
) -> Frozen:
    """Returns the encoder for these base classes. One that trains from scratch has no variables."""
    if _starts_from_model(settings):
        return _from_model(settings, classes, seed, name)
    network = pretrained.find(settings)
    module = around(network, settings, data, len(classes))
    if network.published:
        variables = pretrained.load(module, network.published)
        variables["params"] |= _random(module, seed, without="network")["params"]
    else:
        variables = {} if settings.stages else _random(module, seed)
    return Frozen(module, variables, classifier_is_stale=True)


def outline(settings: EncoderSettings, name: str = "main") -> Network:
    """Returns the network that an encoder will have, so that its settings can be checked early."""
    if not _starts_from_model(settings):
        return pretrained.find(settings)
    if settings.network in NETWORKS:
        return NETWORKS[settings.network]
    saved = _saved(settings, name)[0].module
    return Network(saved.config.module, saved.preprocessing)


def around(
    network: Network, settings: EncoderSettings, data: Preprocessing | None, classes: int
) -> Encoder:
    """Returns the encoder of that network, without its variables."""
    settings.check(network.module)
    if settings.network in NETWORKS:
        preprocessing = settings.preprocessing(data)
    else:
        preprocessing = settings.resized(network.preprocessing)
    config = NetworkConfig(network.module)
    if published := network.published:
        config = NetworkConfig(network.module, published.repository, published.revision)
    return Encoder(settings, preprocessing, classes, config=config)


def _starts_from_model(settings: EncoderSettings) -> bool:
    if not settings.weights:
        return False
    repositories.require_no_pickle(settings.weights)
    has_no_files = settings.network in NETWORKS and not settings.published
    return has_no_files or knowledge_base.exists(settings.weights)


def _saved(settings: EncoderSettings, name: str) -> tuple[Frozen, Sequence[str]]:
    """Returns the encoder of the model that the settings start from, and that model's classes."""
    model = knowledge_base.load(settings.weights)
    require(
        name in model.encoders or len(model.encoders) == 1,
        f"the model in {settings.weights} has no encoder named {name}; "
        f"it has {', '.join(model.encoders) or 'none'}",
    )
    return model.encoders.get(name) or next(iter(model.encoders.values())), model.names


def _from_model(settings: EncoderSettings, classes: Sequence[str], seed: int, name: str) -> Frozen:
    saved, names = _saved(settings, name)
    config = saved.module.config
    if settings.network in NETWORKS:  # Its code may have been edited since.
        config = dataclasses.replace(config, module=NETWORKS[settings.network].module)
    settings.check(config.module)
    preprocessing = settings.resized(saved.module.preprocessing)
    module = Encoder(settings, preprocessing, len(classes), config=config)
    had, wanted = saved.module.settings, jax.eval_shape(module.initial, jax.random.key(0))
    require(
        (_plain(settings.network), settings.projection) == (_plain(had.network), had.projection)
        and _shapes(wanted).items() <= _shapes(saved.variables).items(),
        f"the encoder in {settings.weights} has other layers than these settings give: it was "
        f"saved with network={had.network}, projection={had.projection} and "
        f"size={saved.module.preprocessing.size}",
    )
    params = dict(saved.variables["params"])
    # A class that was removed from the model has lost its name, but keeps its row.
    is_same = saved.module.classes == len(classes) and all(
        old in ("", new) for old, new in zip(names, classes, strict=False)
    )
    if is_same and "classifier" in params:
        return saved._replace(module=module)
    params.pop("classifier", None)
    params = _random(module, seed, without="network")["params"] | params
    return Frozen(module, {**saved.variables, "params": params}, classifier_is_stale=True)


def _plain(network: str) -> str:
    """Returns one spelling for a repository at any revision, and for a folder."""
    return network.removeprefix(pretrained.HUB).partition("@")[0].rstrip("/")


def _random(module: Encoder, seed: int, without: str = "") -> dict[str, Any]:
    @jax.jit  # Which skips the work on what is left out.
    def variables(key: jax.Array) -> dict[str, Any]:
        collections = module.initial(key).items()
        return {c: {k: v for k, v in layers.items() if k != without} for c, layers in collections}

    return dict(variables(jax.random.key(seed)))


def _shapes(variables: Any) -> dict[Any, tuple[int, ...]]:
    flat = traverse_util.flatten_dict(variables)
    return {path: np.shape(x) for path, x in flat.items() if path != ("params", "classifier")}
