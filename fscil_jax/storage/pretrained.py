"""Pretrained weights, from the Hugging Face Hub or a local folder."""

import pathlib
from typing import Any

import jax
import safetensors.numpy

from fscil_jax.errors import UserError, require
from fscil_jax.models.encoder import Encoder, EncoderSettings, Variables
from fscil_jax.models.importing import convert
from fscil_jax.models.networks import NETWORKS, Published
from fscil_jax.paths import expanded


def initial_variables(module: Encoder, seed: int) -> Variables:
    """Returns variables from `seed`, with the network's published ones if it is pretrained."""
    key, settings = jax.random.key(seed), module.settings
    if settings.published is None:
        return jax.device_get(jax.jit(module.initial)(key))

    def without_network(key: jax.Array) -> Variables:
        return {k: v for k, v in module.initial(key)["params"].items() if k != "network"}

    path, size = locate(settings, settings.published), module.preprocessing.size
    try:
        tensors = safetensors.numpy.load_file(path)
        loaded = convert(
            tensors, settings.published.layout, NETWORKS[settings.network].module, size
        )
    except (safetensors.SafetensorError, UserError) as error:
        raise UserError(f"{path} is damaged or is not {settings.network}: {error}") from error
    variables = {collection: {"network": tree} for collection, tree in loaded.items()}
    variables["params"] |= jax.device_get(jax.jit(without_network)(key))
    return variables


def describe(module: Encoder) -> dict[str, Any]:
    """Returns the network, its input size, and the source of any pretrained weights."""
    settings, size = module.settings, module.preprocessing.size
    return {"network": settings.network, "size": size, "weights": origin(settings)}


def origin(settings: EncoderSettings) -> str | None:
    """Returns where the encoder's first weights come from, or None if they are random."""
    if settings.published is None:
        return None
    return settings.weights or f"{settings.published.repository}@{settings.published.revision}"


def locate(settings: EncoderSettings, published: Published) -> pathlib.Path:
    """Returns the file of weights, which is downloaded unless the hub's cache has it."""
    if settings.weights:
        path = expanded(settings.weights)
        path = path if path.is_file() else path / published.file
        require(path.is_file(), f"there is no {published.file} in {settings.weights}")
        return path

    import huggingface_hub  # Slow to import, and a saved model does not need it.

    repository, revision, _, file = published
    try:
        return pathlib.Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # The hub's client has no common type for its failures.
        raise UserError(
            f"cannot download {repository} ({type(error).__name__}); put its {file} in a folder, "
            "and give that folder as the encoder's weights"
        ) from error
