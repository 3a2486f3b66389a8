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

from fscil_jax import embedding, hardware, pipeline
from fscil_jax.api import inputs
from fscil_jax.data import format1, images, pictures
from fscil_jax.errors import UserError, require
from fscil_jax.methods.method import Method
from fscil_jax.model import Model
from fscil_jax.models.encoder import Frozen

# Like `jax.jit`, this keeps compiled code by the module's value, and holds no variables.
_embedder = functools.lru_cache(maxsize=8)(embedding.Embedder)


class Extracted(NamedTuple):
    """One row per item."""

    features: PyTree
    hashes: list[str]  # Empty for an item that could not be read, whose features mean nothing.
    errors: dict[int, str]


def as_files(items: list[Any]) -> images.Files:
    """Returns the items, named by their paths or else by their positions."""
    names = [item if isinstance(item, str) else f"image {i}" for i, item in enumerate(items)]
    return images.Files(names, items.__getitem__)


def read_by(method: Method, encoders: Mapping[str, Frozen]) -> dict[str, Frozen]:
    """Returns the encoders that `method` reads, each set to yield only the views that it reads."""
    read = method.views_by_encoder(encoders)
    for name in read:
        require(name in encoders, f"this method needs an encoder named {name}, from its experiment")
    return {name: encoders[name].with_views(views) for name, views in read.items()}


def view_widths(encoders: Mapping[str, Frozen], method: Method) -> tuple[int, ...]:
    """Returns the width of each view that `method` reads."""
    views: dict[str, Any] = {name: {} for name in encoders}
    for name, encoder in read_by(method, encoders).items():
        image = jax.ShapeDtypeStruct((1, *[encoder.module.preprocessing.size] * 2, 3), np.uint8)
        embed = functools.partial(embedding.embed_batch, encoder.module)
        views[name] = jax.eval_shape(embed, encoder.variables, image)
    return pipeline.widths(method.select(views))


def for_model(model: Model, items: list[Any], keep_going: bool = False) -> Extracted:
    """Returns the items' features, as the model reads them."""
    is_format1 = any(e.module.preprocessing.ignore_profiles for e in model.encoders.values())
    own = {*itertools.chain(*model.image_hashes)} if is_format1 else set()
    return extract(model.encoders, model.method, items, model.widths, keep_going, own)


def from_vectors(items: list[np.ndarray], method: Method, widths: tuple[int, ...]) -> Extracted:
    """Returns ready-made features, split into the method's views. Without widths, any one fits."""
    widths = widths or (len(items[0]),)
    for length in {len(item) for item in items}:
        require(
            0 < length == sum(widths), f"a feature vector has {length} values, not {sum(widths)}"
        )
    matrix = np.stack(items).astype(np.float32)
    require(np.isfinite(matrix).all(), "feature vectors must be finite")
    views = np.split(matrix, np.cumsum(widths)[:-1], axis=1)
    features = jax.tree.unflatten(jax.tree.structure(method.views), views)
    return Extracted(features, [pictures.digest(row).hex() for row in matrix], {})


def extract(
    encoders: Mapping[str, Frozen],
    method: Method,
    items: list[Any],
    widths: tuple[int, ...] = (),
    keep_going: bool = False,
    format1_hashes: Collection[str] = (),
) -> Extracted:
    """Returns the items' features. An unreadable image raises, unless `keep_going` is set.

    A picture that a model of format 1 learned under one of `format1_hashes` is read as it was then.
    """
    if inputs.are_vectors(items):
        return from_vectors(items, method, widths)
    require(encoders, "this model was fitted on feature vectors, so it takes no images")
    files, rows = as_files(items), np.arange(len(items))
    views: dict[str, embedding.Views] = {name: {} for name in encoders}
    if not keep_going:
        require_openable(files)
    for name, encoder in read_by(method, encoders).items():
        module, preprocessing = encoder.module, encoder.module.preprocessing
        side = preprocessing.size
        source = _Recorded(files, rows, preprocessing, side, None, format1_hashes, keep_going)
        try:
            views[name] = pipeline.embed(encoder, source, _embedder(module, hardware.detect()))
        except UserError:
            _require_all_readable(files)  # Names the other bad files too, without embedding them.
            raise
    hashes = [source.hashes.get(row, "") for row in range(len(items))]
    return Extracted(method.select(views), hashes, source.errors)


def require_openable(files: images.Files) -> None:
    """Raises if a file's header is bad, which takes far less time to find than embedding does."""
    if not all(images.in_threads(lambda row: pictures.opens(files[row]), range(len(files)))):
        _require_all_readable(files)


def _require_all_readable(files: images.Files) -> None:
    rows = np.arange(len(files))
    images.require_readable(files, rows[~images.digests(files, rows).any(1)])


@dataclasses.dataclass(frozen=True)
class _Recorded(images.Prepared):
    """Notes each picture's hash. With `keep_going`, a bad one is noted too, and becomes black."""

    format1_hashes: Collection[str] = ()
    keep_going: bool = False
    hashes: dict[int, str] = dataclasses.field(default_factory=dict)
    errors: dict[int, str] = dataclasses.field(default_factory=dict)

    def one(self, row: int) -> np.ndarray:
        try:
            image = self.whole(row)
        except UserError as error:
            if not self.keep_going:
                raise
            self.errors[int(row)] = str(error)
            return np.zeros((self.side, self.side, 3), np.uint8)
        self.hashes[int(row)] = pictures.digest(image).hex()
        return pictures.prepare(image, self.preprocessing, self.side)

    def whole(self, row: int) -> Image.Image:
        earlier = format1.decode(self.images[row]) if self.format1_hashes else None
        is_its_own = earlier and pictures.digest(earlier).hex() in self.format1_hashes
        return earlier if earlier and is_its_own else super().whole(row)
