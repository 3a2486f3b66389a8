"""Pretrained weights, from the Hugging Face Hub or a local folder."""

import pathlib
from typing import Any

import safetensors.numpy

from fscil_jax.errors import UserError, require
from fscil_jax.models.encoder import Encoder, EncoderSettings, Variables
from fscil_jax.models.importing import convert
from fscil_jax.models.networks import Published
from fscil_jax.paths import expanded


def load(module: Encoder, published: Published) -> Variables:
    """Returns the network's variables, as part of an encoder's."""
    path, size = weights_file(module.settings, published), module.preprocessing.size
    try:
        tensors = safetensors.numpy.load_file(path)
        loaded = convert(tensors, published.layout, module.config.module, size)
    except (safetensors.SafetensorError, UserError) as error:
        network = module.settings.network
        raise UserError(f"{path} is damaged or is not {network}: {error}") from error
    return {collection: {"network": tree} for collection, tree in loaded.items()}


def describe(module: Encoder) -> dict[str, Any]:
    """Returns the network, its input size, and the source of any pretrained weights."""
    settings, size = module.settings, module.preprocessing.size
    return {"network": settings.network, "size": size, "weights": origin(settings)}


def origin(settings: EncoderSettings) -> str | None:
    """Returns where the encoder's first weights come from, or None if they are random."""
    published = settings.published
    return settings.weights or (published and f"{published.repository}@{published.revision}")


def weights_file(settings: EncoderSettings, published: Published) -> pathlib.Path:
    """Returns the file of weights, which is downloaded unless the hub's cache has it."""
    if settings.weights:
        path = expanded(settings.weights)
        path = path if path.is_file() else path / published.file
        require(path.is_file(), f"there is no {published.file} and no model in {settings.weights}")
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
