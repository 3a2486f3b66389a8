"""An encoder before its first training stage: random, pretrained, or from a saved model."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from fscil_jax.errors import require
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.storage import knowledge_base, pretrained


def encoder(
    settings: EncoderSettings,
    data: Preprocessing | None,
    classes: Sequence[str],
    seed: int,
    name: str = "main",
) -> Frozen:
    """Returns the encoder for these base classes. One that trains from scratch has no variables."""
    is_pretrained = settings.published and not (
        settings.weights and knowledge_base.exists(settings.weights)
    )
    if settings.weights and not is_pretrained:
        return _from_model(settings, classes, seed, name)
    module = Encoder(settings, settings.preprocessing(data), len(classes))
    if settings.published:
        variables = pretrained.load(module, settings.published)
        variables["params"] |= _random(module, seed, without="network")["params"]
    else:
        variables = {} if settings.stages else _random(module, seed)
    return Frozen(module, variables, classifier_is_stale=True)


def _from_model(settings: EncoderSettings, classes: Sequence[str], seed: int, name: str) -> Frozen:
    model = knowledge_base.load(settings.weights)
    require(
        name in model.encoders or len(model.encoders) == 1,
        f"the model in {settings.weights} has no encoder named {name}; "
        f"it has {', '.join(model.encoders) or 'none'}",
    )
    saved = model.encoders.get(name) or next(iter(model.encoders.values()))
    module = Encoder(settings, settings.resized(saved.module.preprocessing), len(classes))
    had, wanted = saved.module.settings, jax.eval_shape(module.initial, jax.random.key(0))
    require(
        (settings.network, settings.projection) == (had.network, had.projection)
        and _shapes(wanted).items() <= _shapes(saved.variables).items(),
        f"the encoder in {settings.weights} has other layers than these settings give: it was "
        f"saved with network={had.network}, projection={had.projection} and "
        f"size={saved.module.preprocessing.size}",
    )
    params = dict(saved.variables["params"])
    # A class that was removed from the model has lost its name, but keeps its row.
    is_same = saved.module.classes == len(classes) and all(
        old in ("", new) for old, new in zip(model.names, classes, strict=False)
    )
    if is_same and "classifier" in params:
        return saved._replace(module=module)
    params.pop("classifier", None)
    params = _random(module, seed, without="network")["params"] | params
    return Frozen(module, {**saved.variables, "params": params}, classifier_is_stale=True)


def _random(module: Encoder, seed: int, without: str = "") -> dict[str, Any]:
    @jax.jit  # Which skips the work on what is left out.
    def variables(key: jax.Array) -> dict[str, Any]:
        collections = module.initial(key).items()
        return {c: {k: v for k, v in layers.items() if k != without} for c, layers in collections}

    return dict(variables(jax.random.key(seed)))


def _shapes(variables: Any) -> dict[Any, tuple[int, ...]]:
    flat = traverse_util.flatten_dict(variables)
    return {path: np.shape(x) for path, x in flat.items() if path != ("params", "classifier")}
