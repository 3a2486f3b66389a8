"""A model as one file that runs without this package: of `jax.export`, or of ONNX."""

import dataclasses
import json
import pathlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fscil_jax import hardware, paths
from fscil_jax.api import features, onnx_export
from fscil_jax.embedding import embed_batch
from fscil_jax.errors import require
from fscil_jax.model import Model, require_model, require_weights

_NAME = "fscil_jax_model"


def export(model: Model, file: paths.PathLike) -> None:
    """Writes a float32 function of any number of prepared uint8 images, or of feature vectors.

    It returns "scores", and "probabilities" if the model has them, each [n, classes]. The file's
    "about" is JSON of "classes" and "preprocessing". Only an earlier export is overwritten.
    """
    require_model(model)
    require_weights(model.encoders)
    path = paths.expanded(file)
    require(path.parent.is_dir(), f"there is no folder {path.parent}")
    require(not path.exists() or _is_export(path), f"{path} exists and is not an exported model")
    require(
        path.suffix.lower() in ("", ".jax", ".onnx"),
        f"cannot export as {path.suffix}: name the file *.jax or *.onnx",
    )
    encoders = features.read_by(model.method, model.encoders) if model.encoders else {}
    preparations = [encoder.module.preprocessing for encoder in encoders.values()]
    require(
        len({preparation.of_pixels for preparation in preparations}) < 2,
        "encoders whose inputs differ cannot share one export",
    )
    about: dict[str, Any] = {"classes": model.classes, "preprocessing": None}
    one = jax.ShapeDtypeStruct((sum(model.widths),), np.float32)
    if encoders:
        about["preprocessing"] = dataclasses.asdict(preparations[0])
        one = jax.ShapeDtypeStruct((*[preparations[0].size] * 2, 3), np.uint8)
    rows = np.flatnonzero([bool(name) for name in model.names])

    def answer(x: Array) -> dict[str, Array]:
        views: dict[str, Any] = {name: {} for name in model.encoders}
        views |= {n: embed_batch(e.module, e.variables, x[None]) for n, e in encoders.items()}
        read = model.method.select(views) if encoders else x[None]
        scores = model.method.score(model.state, read)[0, rows]
        if model.confidence is None:
            return {"scores": scores}
        sharp = model.confidence.sharpness * scores
        return {"scores": scores, "probabilities": jax.nn.softmax(sharp)}

    convert = onnx_export.converted if path.suffix.lower() == ".onnx" else _serialised
    with hardware.exact_products():
        paths.replace(path, convert(answer, one, json.dumps(about)))


def _serialised(
    answer: Callable[[Array], dict[str, Array]], one: jax.ShapeDtypeStruct, about: str
) -> bytes:
    def function(batch: Array) -> dict[str, Array]:
        text = jnp.asarray(np.frombuffer(about.encode(), np.uint8))
        return {**jax.vmap(answer)(batch), "about": text}

    function.__name__ = _NAME
    shape = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *one.shape), one.dtype)
    exported = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "tpu"))(shape)
    return bytes(exported.serialize())


def _is_export(path: pathlib.Path) -> bool:
    try:
        content = path.read_bytes()
        if onnx_export.PRODUCER.encode() in content[:16] and path.suffix.lower() == ".onnx":
            return True  # An ONNX file starts with its producer's name.
        return jax.export.deserialize(bytearray(content)).fun_name == _NAME
    except Exception:  # Another format can fail to parse in any way.
        return False
