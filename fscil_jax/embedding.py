"""Passes images through a frozen encoder, once."""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from fscil_jax import progress
from fscil_jax.hardware import Hardware
from fscil_jax.hardware.sharding import sharded
from fscil_jax.models.encoder import Frozen, Variables
from fscil_jax.storage import checkpoints
from fscil_jax.training.task import Source

Views = dict[str, np.ndarray]
Embed = Callable[..., Iterator[Views]]  # From a `Source`, and optionally rows, to blocks of views.
_BATCHES = 8  # In a block, whose images are decoded together.


def shard_length(size: int) -> int:
    """Returns how many images of `size` pixels a side have their features stored together."""
    return 16_384 if size <= 96 else 2_048


def block_embedder(encoder: Frozen, hardware: Hardware) -> Embed:
    """Returns a function that yields the views of any number of images. It compiles once."""
    module = encoder.module.clone(arithmetic=hardware.arithmetic)
    variables = hardware.replicate(encoder.variables)
    # A CPU is fastest on batches that fit its cache, an accelerator on large ones.
    pixels = 2**15 if jax.default_backend() == "cpu" else 2**20
    batch = max(4, pixels // module.preprocessing.size**2) * hardware.mesh.size

    # One call for the whole block is faster, unless the network is slow in a compiled loop.
    per_call = 1 if module.is_slow_in_loops() else _BATCHES

    @hardware.jit
    def embed_batches(variables: Variables, block: jax.Array, first: int, count: int) -> Any:
        def embed_batch(i: jax.Array | int) -> Any:
            return module.apply(variables, sharded(block[first + i]), method="embed")

        def fill(i: jax.Array | int, views: Views) -> Views:
            return jax.tree.map(lambda a, b: a.at[i].set(b), views, embed_batch(i))

        shapes = jax.eval_shape(embed_batch, 0)
        empty = jax.tree.map(lambda view: jnp.zeros((per_call, *view.shape)), shapes)
        return fill(0, empty) if per_call == 1 else jax.lax.fori_loop(0, count, fill, empty)

    def finished(calls: list[Views], count: int) -> Views:
        views = joined(jax.device_get(calls))
        return {name: np.concatenate(view)[:count] for name, view in views.items()}

    def embed(images: Source, rows: np.ndarray | None = None) -> Iterator[Views]:
        rows = np.arange(len(images)) if rows is None else rows
        running: collections.deque[tuple[list[Views], int]] = collections.deque()
        for start in range(0, len(rows), _BATCHES * batch):
            part = rows[start : start + _BATCHES * batch]
            grid = np.pad(part, (0, _BATCHES * batch - len(part)), constant_values=-1)
            # Calls return at once, so the next block is decoded while this one is computed.
            block = hardware.scatter(_Padded(images), grid.reshape(_BATCHES, batch))
            batches = -(-len(part) // batch)
            calls = [
                embed_batches(variables, block, i, batches) for i in range(0, batches, per_call)
            ]
            running.append((calls, len(part)))
            if len(running) > 2:
                yield finished(*running.popleft())
        yield from (finished(*block) for block in running)

    return embed


def embedder(encoder: Frozen, hardware: Hardware) -> Callable[[Source], Views]:
    """Returns a function from uint8 images of the encoder's size to their views."""
    embed = block_embedder(encoder, hardware)
    return lambda images: joined(list(embed(images)))


def embed_stored(embed: Embed, images: Source, folder: epath.Path, shard: int) -> Views:
    """Returns the images' views. Shards that `folder` already holds are not computed again."""
    shards = []
    with progress.bar(folder.name.rpartition("-")[0], len(images), "image") as bar:

        def compute(rows: np.ndarray) -> Views:
            blocks = []
            for block in embed(images, rows):
                blocks.append(block)
                bar.update(len(next(iter(block.values()))))
            return joined(blocks)

        for start in range(0, len(images), shard):
            rows = np.arange(start, min(start + shard, len(images)))
            shards.append(checkpoints.cached(folder / str(start), functools.partial(compute, rows)))
            bar.update(rows[-1] + 1 - bar.n)
    return joined(shards)


def joined(parts: list[Views]) -> Views:
    """Returns the views of all parts' images, in order."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class _Padded:
    """Images in which row -1 is black, and costs no decoding."""

    def __init__(self, images: Source) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        real = self.images[rows[rows >= 0]]
        pixels = np.zeros((*rows.shape, *real.shape[1:]), np.uint8)
        pixels[rows >= 0] = real
        return pixels
