"""From a caller's items to the features that a method reads, decoding each image once."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree
from PIL import Image

from fscil_jax import embedding, hardware, progress
from fscil_jax.api import inputs
from fscil_jax.data import format1, images, pictures
from fscil_jax.errors import UserError, require
from fscil_jax.methods.method import Method, locate
from fscil_jax.models.encoder import Frozen
from fscil_jax.storage.knowledge_base import KnowledgeBase


class Embedded(NamedTuple):
    """One row per item."""

    features: PyTree
    hashes: list[str]  # Empty for an item that could not be read, whose features mean nothing.
    errors: dict[int, str]


def as_files(items: list[Any]) -> images.Files:
    """Returns the items, named by their paths or else by their positions."""
    names = [item if isinstance(item, str) else f"image {i}" for i, item in enumerate(items)]
    return images.Files(names, items.__getitem__)


def views_by_encoder(encoders: Mapping[str, Frozen], method: Method) -> dict[str, Frozen]:
    """Returns the encoders that `method` reads, each set to yield only the views that it reads."""
    read = [locate(view, encoders) for view in jax.tree.leaves(method.views)]
    chosen = {}
    for name in dict(read):
        require(name in encoders, f"this method needs an encoder named {name}, from its experiment")
        module, variables = encoders[name]
        views = tuple(sorted({view for owner, view in read if owner == name}))
        settings = dataclasses.replace(module.settings, views=views)
        chosen[name] = Frozen(module.clone(settings=settings), variables)
    return chosen


def view_shapes(encoders: Mapping[str, Frozen], method: Method) -> PyTree:
    """Returns the shapes of the features that `method` reads, for one image."""
    views: dict[str, Any] = {name: {} for name in encoders}
    for name, (module, variables) in views_by_encoder(encoders, method).items():
        image = jax.ShapeDtypeStruct((1, *[module.preprocessing.size] * 2, 3), np.uint8)
        embed = functools.partial(module.apply, method="embed")
        views[name] = jax.eval_shape(embed, variables, image)
    return method.select(views)


def for_model(model: KnowledgeBase, items: list[Any], keep_going: bool = False) -> Embedded:
    """Returns the items' features, as the model reads them."""
    is_format1 = any(e.module.preprocessing.ignore_profiles for e in model.encoders.values())
    own = {*itertools.chain(*model.image_hashes)} if is_format1 else set()
    like = model.state.statistics["total"]
    return extract(model.encoders, model.method, items, like, keep_going, own)


def from_vectors(items: list[np.ndarray], like: PyTree | None = None) -> Embedded:
    """Returns ready-made features, split into views as wide as those of `like`."""
    widths = [leaf.shape[1] for leaf in jax.tree.leaves(like)] or [len(items[0])]
    for length in {len(item) for item in items}:
        require(
            0 < length == sum(widths), f"a feature vector has {length} values, not {sum(widths)}"
        )
    matrix = np.stack(items).astype(np.float32)
    require(np.isfinite(matrix).all(), "feature vectors must be finite")
    views = np.split(matrix, np.cumsum(widths)[:-1], axis=1)
    features = matrix if like is None else jax.tree.unflatten(jax.tree.structure(like), views)
    return Embedded(features, [pictures.digest(row).hex() for row in matrix], {})


def extract(
    encoders: Mapping[str, Frozen],
    method: Method,
    items: list[Any],
    like: PyTree | None = None,
    keep_going: bool = False,
    format1_hashes: Collection[str] = (),
) -> Embedded:
    """Returns the items' features. An unreadable image raises, unless `keep_going` is set.

    A picture that a model of format 1 learned under one of `format1_hashes` is read as it was then.
    """
    if inputs.are_vectors(items):
        return from_vectors(items, like)
    require(encoders, "this model was fitted on feature vectors, so it takes no images")
    files, rows = as_files(items), np.arange(len(items))
    views: dict[str, embedding.Views] = {name: {} for name in encoders}
    if not keep_going:
        require_openable(files)
    for name, encoder in views_by_encoder(encoders, method).items():
        preprocessing = encoder.module.preprocessing
        source = _Recorded(files, rows, preprocessing, preprocessing.size, None, format1_hashes)
        blocks = []
        with progress.bar("embedding", len(rows), "image", quiet=len(rows) < 100) as bar:
            for block in _embedder(_Same(encoder))(source):
                if source.errors and not keep_going:  # Find the others without embedding them.
                    _require_all_readable(files)
                    raise UserError(source.errors[min(source.errors)])
                blocks.append(block)
                bar.update(len(next(iter(block.values()))))
        views[name] = embedding.joined(blocks)
    hashes = [source.hashes.get(row, "") for row in range(len(items))]
    return Embedded(method.select(views), hashes, source.errors)


def require_openable(files: images.Files) -> None:
    """Raises if a file's header is bad, which takes far less time to find than embedding does."""
    if not all(images.in_threads(lambda row: pictures.opens(files[row]), range(len(files)))):
        _require_all_readable(files)


def _require_all_readable(files: images.Files) -> None:
    rows = np.arange(len(files))
    images.require_readable(files, rows[~images.digests(files, rows).any(1)])


@dataclasses.dataclass(frozen=True)
class _Recorded(images.Prepared):
    """Notes each picture's hash as it is decoded, or its error and a black image instead."""

    format1_hashes: Collection[str] = ()
    hashes: dict[int, str] = dataclasses.field(default_factory=dict)
    errors: dict[int, str] = dataclasses.field(default_factory=dict)

    def one(self, row: int) -> np.ndarray:
        try:
            image = self.whole(row)
        except UserError as error:
            self.errors[int(row)] = str(error)
            return np.zeros((self.side, self.side, 3), np.uint8)
        self.hashes[int(row)] = pictures.digest(image).hex()
        return pictures.prepare(image, self.preprocessing, self.side)

    def whole(self, row: int) -> Image.Image:
        earlier = format1.decode(self.images[row]) if self.format1_hashes else None
        is_its_own = earlier and pictures.digest(earlier).hex() in self.format1_hashes
        return earlier if earlier and is_its_own else super().whole(row)


class _Same:
    """An encoder as a cache key: the same settings, and the very same variables."""

    def __init__(self, encoder: Frozen) -> None:
        self.encoder, self.key = encoder, (encoder.module, id(encoder.variables))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.key == other.key


@functools.lru_cache(maxsize=2)
def _embedder(same: _Same) -> embedding.Embed:
    return embedding.block_embedder(same.encoder, hardware.detect())
