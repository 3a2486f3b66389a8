"""Passes images through a frozen encoder, once."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fscil_jax.hardware import Hardware
from fscil_jax.hardware.sharding import sharded
from fscil_jax.models.encoder import Encoder, Frozen, Variables
from fscil_jax.training.task import Source

Views = dict[str, np.ndarray]
_BATCHES = 8  # In a block, whose images are decoded together.


def embed_batch(module: Encoder, variables: Variables, images: jax.Array) -> Any:
    """Returns one batch's views. The rest of this file only feeds it, and changes no value."""
    return module.apply(variables, images, method="embed")


class Embedder:
    """An encoder, compiled once for any variables and any number of images."""

    def __init__(self, module: Encoder, hardware: Hardware) -> None:
        self.module, self.hardware = module.clone(arithmetic=hardware.arithmetic), hardware
        # A CPU is fastest on batches that fit its cache, an accelerator on large ones.
        pixels = 2**15 if jax.default_backend() == "cpu" else 2**20
        self.batch = max(4, pixels // module.preprocessing.size**2) * hardware.mesh.size
        # One call for the whole block is faster, unless the network is slow in a compiled loop.
        self.per_call = 1 if self.module.is_slow_in_loops() else _BATCHES
        self.embed_batches = hardware.jit(self._embed_batches)

    def __call__(
        self,
        variables: Variables,
        images: Source,
        advance: Callable[[int], object] = lambda count: None,
    ) -> Views:
        """Returns the views of uint8 images. `advance` is told the size of each finished block."""
        variables, length = self.hardware.replicate(variables), _BATCHES * self.batch
        running: collections.deque[tuple[list[Views], int]] = collections.deque()
        blocks = []

        def finish(calls: list[Views], count: int) -> None:
            views = concatenated(jax.device_get(calls))
            blocks.append({name: np.concatenate(view)[:count] for name, view in views.items()})
            advance(count)

        for start in range(0, len(images), length):
            rows = np.arange(start, min(start + length, len(images)))
            grid = np.pad(rows, (0, length - len(rows)), constant_values=-1).reshape(_BATCHES, -1)
            # Calls return at once, so the next block is decoded while this one is computed.
            block = self.hardware.scatter(_Padded(images), grid)
            batches = -(-len(rows) // self.batch)
            firsts = range(0, batches, self.per_call)
            calls = [self.embed_batches(variables, block, first, batches) for first in firsts]
            running.append((calls, len(rows)))
            if len(running) > 2:
                finish(*running.popleft())
        for unfinished in running:
            finish(*unfinished)
        return concatenated(blocks)

    def _embed_batches(self, variables: Variables, block: jax.Array, first: Any, count: Any) -> Any:
        def views_at(i: jax.Array | int) -> Any:
            return embed_batch(self.module, variables, sharded(block[first + i]))

        def fill(i: jax.Array | int, views: Any) -> Any:
            return jax.tree.map(lambda a, b: a.at[i].set(b), views, views_at(i))

        shapes = jax.eval_shape(views_at, 0)
        empty = jax.tree.map(lambda view: jnp.zeros((self.per_call, *view.shape)), shapes)
        return fill(0, empty) if self.per_call == 1 else jax.lax.fori_loop(0, count, fill, empty)


def embedder(encoder: Frozen, hardware: Hardware) -> Callable[[Source], Views]:
    """Returns a function from uint8 images of the encoder's size to their views."""
    variables = hardware.replicate(encoder.variables)
    return functools.partial(Embedder(encoder.module, hardware), variables)


def concatenated(parts: list[Views]) -> Views:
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
