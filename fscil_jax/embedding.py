"""Passes images through a frozen encoder, once."""

import collections
import concurrent.futures
import functools
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from fscil_jax import hoisting
from fscil_jax.hardware import Hardware
from fscil_jax.hardware.sharding import sharded
from fscil_jax.models.encoder import Encoder, Frozen, Variables
from fscil_jax.models.vit import ViT
from fscil_jax.training.task import Source

Views = dict[str, np.ndarray]
_BATCHES = 8  # In a block, whose images are decoded together.


def embed_batch(module: Encoder, variables: Variables, images: jax.Array) -> Any:
    """Returns one batch's views. The rest of this file only feeds it, and changes no value."""
    return module.apply(variables, images, method="embed")


class Embedder:
    """An encoder, compiled once for any variables and any number of images.

    Every image goes through the same batch size, so its features never depend on how many came with
    it. With `prompt` that size is halved, which answers one image sooner and many a little later.
    """

    def __init__(self, module: Encoder, hardware: Hardware, prompt: bool = False) -> None:
        is_cpu, arithmetic = jax.default_backend() == "cpu", hardware.arithmetic
        # A CPU is fastest on batches that fit its cache, an accelerator on large ones.
        batch = max(8, (2**15 if is_cpu else 2**20) // module.preprocessing.size**2)
        if isinstance(module.config.module, ViT) and arithmetic.convolution != "xla":
            # Each image's tokens make large products already, and oneDNN's are slower than XLA's.
            batch, arithmetic = 2, arithmetic._replace(convolution="matmul")
        batch //= 2 if prompt and is_cpu else 1
        self.module = module.clone(arithmetic=arithmetic, int8=module.int8 and hardware.has_int8)
        self.hardware, self.batch = Hardware(arithmetic), batch * hardware.mesh.size
        self.block = _BATCHES * self.batch
        self.is_lone_cpu = is_cpu and hardware.mesh.size == 1
        self._programs: dict[Any, tuple[Any, Any]] = {}
        self._kept: dict[Any, tuple[Callable[..., Any], list[weakref.ref]]] = {}

    def __call__(
        self,
        variables: Variables,
        images: Source,
        advance: Callable[[int], object] = lambda count: None,
    ) -> Views:
        """Returns the views of uint8 images. `advance` is told the size of each finished block."""
        length, blocks, embed = self.block, [], None
        running: collections.deque[tuple[Any, int]] = collections.deque()

        def finish(calls: Any, count: int) -> None:
            views = concatenated(jax.device_get(list(calls)))
            blocks.append({name: view[:count] for name, view in views.items()})
            advance(count)

        for start in range(0, len(images), length):
            rows = np.arange(start, min(start + length, len(images)))
            grid = np.pad(rows, (0, length - len(rows)), constant_values=-1).reshape(_BATCHES, -1)
            block = self.hardware.scatter(_Padded(images), grid)
            embed = embed or self._for(variables, block)
            batches = np.arange(-(-len(rows) // self.batch), dtype=np.int32)
            running.append((self._started(functools.partial(embed, block), batches), len(rows)))
            if len(running) > 2:  # The next block is decoded while these are computed.
                finish(*running.popleft())
        for unfinished in running:
            finish(*unfinished)
        return concatenated(blocks)

    def _started(self, embed: Callable[[Any], Any], batches: np.ndarray) -> Iterable[Any]:
        """Returns at once. A CPU's cores take a batch each, which is faster than sharing one."""
        if self.is_lone_cpu:
            return _streams().map(lambda batch: jax.block_until_ready(embed(batch)), batches)
        return [embed(batch) for batch in batches]

    def _for(self, variables: Variables, block: jax.Array) -> Callable[..., Any]:
        """Returns a function of a block and a batch's number, and keeps it while variables live."""
        leaves, structure = jax.tree.flatten(variables)
        key = *map(id, leaves), block.shape
        if key in self._kept:
            return self._kept[key][0]
        variables = self.hardware.replicate(variables)
        shapes = structure, *((x.shape, x.dtype) for x in (*jax.tree.leaves(variables), block))
        if shapes not in self._programs:
            self._programs[shapes] = self._compiled(variables, block)
        prepare, finish = self._programs[shapes]
        embed, kept = functools.partial(finish, prepare(variables)), self._kept
        if all(isinstance(leaf, jax.Array) for leaf in leaves):  # A NumPy array may be changed.
            kept[key] = embed, [weakref.ref(leaf, lambda _: kept.pop(key, None)) for leaf in leaves]
        return embed

    def _compiled(self, variables: Variables, block: jax.Array) -> tuple[Any, Any]:
        def views(variables: Variables, given: tuple[jax.Array, jax.Array]) -> Any:
            block, number = given
            return embed_batch(self.module, variables, sharded(block[number]))

        with self.hardware.tracing():
            parts = hoisting.hoist(views, variables, (block, np.int32(0)))
        prepare = self.hardware.jit(parts.prepare).lower(variables).compile()
        finish = self.hardware.jit(lambda prepared, *given: parts.finish(prepared, given))
        return prepare, finish.lower(prepare.out_info, block, np.int32(0)).compile()


def embedder(encoder: Frozen, hardware: Hardware) -> Callable[[Source], Views]:
    """Returns a function from uint8 images of the encoder's size to their views."""
    variables = hardware.replicate(encoder.variables)
    return functools.partial(Embedder(encoder.module, hardware), variables)


def concatenated(parts: list[Views]) -> Views:
    """Returns the views of all parts' images, in order."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@functools.cache
def _streams() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(min(_BATCHES, os.cpu_count() or 1))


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
