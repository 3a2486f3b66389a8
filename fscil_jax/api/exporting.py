"""A model as one `jax.export` file, which needs JAX alone to run."""

import dataclasses
import json
import os
import pathlib
import tempfile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fscil_jax import hardware
from fscil_jax.api import features
from fscil_jax.embedding import embed_batch
from fscil_jax.errors import require
from fscil_jax.model import Model, require_model
from fscil_jax.paths import expanded

_NAME = "fscil_jax_model"


def export(model: Model, file: str | os.PathLike[str]) -> None:
    """Writes a float32 function of any number of prepared uint8 images, or of feature vectors.

    It returns {"scores": [n, classes], "about": UTF-8 JSON of "classes" and "preprocessing"}.
    Only an earlier export is overwritten.
    """
    require_model(model)
    path = expanded(file)
    require(path.parent.is_dir(), f"there is no folder {path.parent}")
    require(not path.exists() or _is_export(path), f"{path} exists and is not an exported model")
    require(
        path.suffix.lower() in ("", ".jax"),
        f"cannot export as {path.suffix}: the only format is jax.export, so name it *.jax",
    )
    encoders = features.read_by(model.method, model.encoders) if model.encoders else {}
    preparations = [encoder.module.preprocessing for encoder in encoders.values()]
    require(len(set(preparations)) < 2, "encoders whose inputs differ cannot share one export")
    about: dict[str, Any] = {"classes": model.classes, "preprocessing": None}
    (count,) = jax.export.symbolic_shape("n")
    if encoders:
        size, about["preprocessing"] = preparations[0].size, dataclasses.asdict(preparations[0])
        shape = jax.ShapeDtypeStruct((count, size, size, 3), np.uint8)
    else:
        shape = jax.ShapeDtypeStruct((count, sum(model.widths)), np.float32)
    rows = np.flatnonzero([bool(name) for name in model.names])

    def score(one: jax.Array) -> jax.Array:
        views: dict[str, Any] = {
            n: embed_batch(e.module, e.variables, one[None]) for n, e in encoders.items()
        }
        read = (
            model.method.select({n: {} for n in model.encoders} | views) if encoders else one[None]
        )
        return model.method.score(model.state, read)[0, rows]

    def function(batch: jax.Array) -> dict[str, jax.Array]:
        text = np.frombuffer(json.dumps(about).encode(), np.uint8)
        return {"scores": jax.vmap(score)(batch), "about": jnp.asarray(text)}

    function.__name__ = _NAME
    with hardware.exact_products():
        exported = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "tpu"))(shape)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export") as folder:
        partial = pathlib.Path(folder, "partial")
        partial.write_bytes(exported.serialize())
        partial.replace(path)


def _is_export(path: pathlib.Path) -> bool:
    try:
        return jax.export.deserialize(bytearray(path.read_bytes())).fun_name == _NAME
    except Exception:  # Another format can fail to parse in any way.
        return False
