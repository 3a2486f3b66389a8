"""Your own classes. A model is a value: whatever changes it returns a new one."""

from fscil_jax.api.asking import describe, embed, evaluate, explain, predict
from fscil_jax.api.auditing import audit
from fscil_jax.api.correcting import forget, purge, relink, rename, undo
from fscil_jax.api.exporting import export
from fscil_jax.api.learning import add, fit, remove
from fscil_jax.errors import UserError
from fscil_jax.model import Model
from fscil_jax.storage.knowledge_base import load, save, update

__all__ = [
    "Model",
    "UserError",
    "add",
    "audit",
    "describe",
    "embed",
    "evaluate",
    "explain",
    "export",
    "fit",
    "forget",
    "load",
    "predict",
    "purge",
    "relink",
    "remove",
    "rename",
    "save",
    "undo",
    "update",
]
