"""Views: named features, made of an encoder's layers and averaged over copies of an image."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from fscil_jax.algebra import unit

Pixels = Shaped[Array, "n height width 3"]  # From 0 to 255.
Layers = Mapping[str, Float[Array, "n d"]]
STACK = "stack"  # The network's layers side by side.
SUFFIXES = {"": 1, "_flip": 2, "_crops": 6}  # How many copies each averages over.


class View(NamedTuple):
    """What a name such as "last+stage2_flip" stands for."""

    layers: tuple[str, ...]
    copies: int

    def read(self, by_copy: Sequence[Layers]) -> Float[Array, "n d"]:
        """Returns the features, given the layers of each of `copies(images)`."""
        parts = [[layers[name] for name in self.layers] for layers in by_copy[: self.copies]]
        return jnp.stack([side_by_side(x) if len(x) > 1 else x[0] for x in parts]).mean(0)


def parse(name: str) -> View:
    """Returns the view, without checking that an encoder has its layers."""
    suffix = max((suffix for suffix in SUFFIXES if name.endswith(suffix)), key=len)
    return View(tuple(name.removesuffix(suffix).split("+")), SUFFIXES[suffix])


def side_by_side(layers: Iterable[Float[Array, "n _"]]) -> Float[Array, "n d"]:
    """Returns the layers joined, each at length one."""
    return jnp.concatenate([unit(layer) for layer in layers], -1)


def copies(images: Pixels) -> Iterator[Pixels]:
    """Yields the images, their mirrors, and four corners, of which two are mirrored.

    A corner covers 7/8 of each side, and is enlarged to the image's size.
    """
    rows, columns = (side - side // 8 for side in images.shape[1:3])
    both = [images, images[:, :, ::-1]]
    yield from both
    for corner in [x[:, :rows, :columns] for x in both] + [x[:, -rows:, -columns:] for x in both]:
        yield jax.image.resize(corner.astype(jnp.float32), images.shape, "linear")
