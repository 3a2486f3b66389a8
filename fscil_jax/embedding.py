"""Passes images through a frozen encoder, once."""

import functools
import pathlib
from collections.abc import Callable

import jax
import numpy as np

from fscil_jax import progress
from fscil_jax.hardware import Hardware
from fscil_jax.models.encoder import Frozen, Variables
from fscil_jax.storage import checkpoints

Views = dict[str, np.ndarray]
Embed = Callable[[np.ndarray], Views]
SHARD = 16_384  # Images per stored shard.


def embedder(encoder: Frozen, hardware: Hardware) -> Embed:
    """Returns a function from any number of uint8 images to their views. It compiles once."""
    module = encoder.module.clone(arithmetic=hardware.arithmetic)
    variables = jax.device_put(encoder.variables)
    # A CPU is fastest on batches that fit its cache, an accelerator on large ones.
    pixels = 2**15 if jax.default_backend() == "cpu" else 2**20
    batch = max(4, pixels // module.preprocessing.size**2)
    block = 8 * batch

    @hardware.jit
    def embed_block(variables: Variables, images: jax.Array) -> dict[str, jax.Array]:
        embed_batch = functools.partial(module.apply, variables, method="embed")
        views = jax.lax.map(embed_batch, images.reshape(-1, batch, *images.shape[1:]))
        return {name: view.reshape(block, -1) for name, view in views.items()}

    def embed(images: np.ndarray) -> Views:
        blocks = []
        for start in range(0, len(images), block):
            part = images[start : start + block]
            padded = np.pad(part, [(0, block - len(part)), (0, 0), (0, 0), (0, 0)])
            blocks.append(embed_block(variables, padded))
        return {name: view[: len(images)] for name, view in _joined(blocks).items()}

    return embed


def embed_stored(embed: Embed, images: np.ndarray, folder: pathlib.Path) -> Views:
    """Returns the images' views. Shards that `folder` already holds are not computed again."""
    shards = []
    with progress.bar(folder.name.rpartition("-")[0], len(images), "image") as bar:
        for start in range(0, len(images), SHARD):
            part = images[start : start + SHARD]
            shards.append(checkpoints.cached(folder / str(start), functools.partial(embed, part)))
            bar.update(len(part))
    return _joined(shards)


def _joined(parts: list[Views]) -> Views:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
