"""Your own classes. A model is a value: `fit`, `add` and `remove` return a new one."""

from fscil_jax.api.asking import describe, embed, evaluate, explain, predict
from fscil_jax.api.exporting import export
from fscil_jax.api.learning import add, fit, remove
from fscil_jax.errors import UserError
from fscil_jax.model import Model
from fscil_jax.storage.knowledge_base import load, save, update

__all__ = [
    "Model",
    "UserError",
    "add",
    "describe",
    "embed",
    "evaluate",
    "explain",
    "export",
    "fit",
    "load",
    "predict",
    "remove",
    "save",
    "update",
]
