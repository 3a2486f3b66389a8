"""Pretrained networks: those in `NETWORKS`, and any that a repository's own files describe."""

import contextlib
import dataclasses
import json
import os
import pathlib
from typing import Any

import numpy as np
import safetensors

from fscil_jax.errors import UserError, require
from fscil_jax.models import parsing
from fscil_jax.models.encoder import Encoder, EncoderSettings, Variables
from fscil_jax.models.importing import convert
from fscil_jax.models.networks import NETWORKS, Network, Published
from fscil_jax.paths import expanded
from fscil_jax.storage import knowledge_base, repositories
from fscil_jax.storage.repositories import CONFIG, CONVERSION, WEIGHTS, Repository

HUB = "hf:"
CHOICES = "hf:<repository>, or a folder with config.json and model.safetensors"
_FLOATS = ("F16", "BF16", "F32", "F64")


def require_network(settings: EncoderSettings) -> None:
    """Raises if the setting `network` cannot name one. It reads no file."""
    name = settings.network
    require(
        name in NETWORKS
        or name.startswith(HUB)
        or _path_of(name)
        or (settings.weights and "/" in name),  # A folder that is gone, with a copy or a model.
        f"network must be one of {', '.join(NETWORKS)}, {CHOICES}, not {name!r}",
    )


def find(settings: EncoderSettings) -> Network:
    """Returns the network that the settings name. Its files are downloaded if need be."""
    require_network(settings)
    if network := _registered(settings.network):
        if not (network.published and settings.weights):
            return network
        revision = _repository(settings, network.published).revision
        return network._replace(published=network.published._replace(revision=revision))

    source = _source(settings)
    config = source.read(CONFIG)
    require(
        config is not None,
        f"there is no {CONFIG} in {source.folder}, as timm and transformers write it; {CONVERSION}",
    )
    try:
        module, layout, preprocessing = parsing.parse(config, lambda: _processor(source))
    except UserError as error:
        raise UserError(f"cannot use {settings.network}: {error}") from error
    published = Published(source.name, source.revision, layout)
    try:
        weights_files(settings, published)  # Missing weights stop a run before it reads its data.
    except repositories.DownloadError as error:
        raise UserError(f"{error}. It may have no such file: {CONVERSION}") from error
    revision = _repository(settings, published).revision
    return Network(module, preprocessing, published._replace(revision=revision))


def load(module: Encoder, published: Published) -> Variables:
    """Returns the network's variables, as part of an encoder's."""
    paths = weights_files(module.settings, published)
    files: dict[str, Any] = {}  # By the name of each tensor, the open file that holds it.

    def read(name: str) -> np.ndarray:
        kind = files[name].get_slice(name).get_dtype()
        require(kind in _FLOATS, f"its {name} is {kind}; only {', '.join(_FLOATS)} are supported")
        return files[name].get_tensor(name)

    try:
        with contextlib.ExitStack() as stack:
            for path in paths:
                file = stack.enter_context(safetensors.safe_open(path, "numpy"))
                files |= dict.fromkeys(file.keys(), file)
            size = module.preprocessing.size
            loaded = convert(files, read, published.layout, module.config.module, size)
    except (safetensors.SafetensorError, UserError, OSError) as error:
        where, network = paths[0].parent if paths[1:] else paths[0], module.settings.network
        raise UserError(f"{where} is damaged or is not {network}: {error}") from error
    return {collection: {"network": tree} for collection, tree in loaded.items()}


def describe(module: Encoder) -> dict[str, Any]:
    """Returns the network, its input, and the source of any pretrained weights, as JSON values."""
    settings, config = module.settings, module.config
    saved = config.to_dict()
    repository, revision = config.repository, config.revision
    if not repository and (published := settings.published):  # An older model did not save them.
        repository, revision = published.repository, published.revision
    described = {
        "network": settings.network,
        "size": module.preprocessing.size,
        "weights": settings.weights or "@".join(filter(None, (repository, revision))) or None,
        "revision": revision or None,
        "configuration": {"family": saved["family"], **saved["fields"]},
        "preprocessing": dataclasses.asdict(module.preprocessing),
    }
    return json.loads(json.dumps(described))  # Tuples become lists.


def weights_files(settings: EncoderSettings, published: Published) -> list[pathlib.Path]:
    """Returns the file of weights, or its shards. What the hub's cache lacks is downloaded."""
    given = settings.weights or _path_of(settings.network)
    if given and expanded(given).is_file():
        return [expanded(given)]
    source, file = _repository(settings, published), published.file
    if path := source.find(file):
        return [path]
    where, index = given or source.name, source.read(f"{file}.index.json")
    require(index, f"there is no {file} and no model in {where}; {CONVERSION}")
    shards = index.get("weight_map") if isinstance(index, dict) else None
    require(isinstance(shards, dict) and shards, f"{file}.index.json in {where} lists no files")
    names = sorted({pathlib.PurePath(str(name)).name for name in index["weight_map"].values()})
    found = [path for name in names if (path := source.find(name))]
    require(len(found) == len(names), f"{where} lacks some of the {len(names)} shards of {file}")
    return found


def _registered(name: str) -> Network | None:
    """Returns an entry of `NETWORKS`, by its name, or by a repository that only it can read."""
    for network in NETWORKS.values():
        if (published := network.published) and published.file != WEIGHTS:
            plain = HUB + published.repository
            if name in (plain, f"{plain}@{published.revision}"):
                return network
    return NETWORKS.get(name)


def _path_of(network: str) -> str:
    """Returns the path that the setting `network` gives, or "" if there is nothing at it."""
    path = network.removeprefix(HUB)
    is_there = path and network not in NETWORKS and os.path.exists(expanded(path))  # noqa: PTH110
    return path if is_there else ""


def _source(settings: EncoderSettings) -> Repository:
    """Returns where the configuration is: with the local weights if it is there, else as named."""
    path = _path_of(settings.network)
    name, _, revision = settings.network.removeprefix(HUB).partition("@")
    if path:
        repositories.require_no_pickle(path)
        require(
            not knowledge_base.exists(path),
            f"{path} is a saved model; give it as weights, beside the network that it has",
        )
    if settings.weights:
        copy = repositories.local(path or name, settings.weights)
        if copy.find(CONFIG):
            return copy
    return repositories.local(path, path) if path else repositories.on_the_hub(name, revision)


def _repository(settings: EncoderSettings, published: Published) -> Repository:
    """Returns where the weights are."""
    if given := settings.weights or _path_of(settings.network):
        return repositories.local(published.repository, given)
    return Repository(published.repository, published.revision)


def _processor(source: Repository) -> Any:
    """Returns the image processor's entries, which may be inside those of a text's processor."""
    if (alone := source.read("preprocessor_config.json")) is not None:
        return alone
    both = source.read("processor_config.json")
    require(
        isinstance(both, dict) and "image_processor" in both,
        "it has no preprocessor_config.json, which says how to prepare a picture; "
        "write one with the image processor's save_pretrained(FOLDER)",
    )
    return both["image_processor"]
