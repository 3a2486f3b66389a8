"""Builds a network from the JSON that timm or transformers saves beside its weights.

What this package does not compute exactly as that library does is refused.
"""

from collections.abc import Callable
from typing import Any

from fscil_jax.errors import require
from fscil_jax.models.layouts import Layout
from fscil_jax.models.parsing import processors, timm, transformers
from fscil_jax.models.parsing.entries import Entries
from fscil_jax.models.preprocessing import Preprocessing

SUPPORTED = (
    "supported are timm's plain resnet, wide_resnet, vit, deit and deit3, and transformers' "
    + ", ".join(transformers.MODEL_TYPES)
)


def parse(config: Any, read_processor: Callable[[], Any]) -> tuple[Any, Layout, Preprocessing]:
    """Returns the module that a `config.json` describes, its tensors' names and its preprocessing.

    Only transformers keeps the preprocessing in a file of its own, which `read_processor` returns.
    """
    entries = Entries.of("config.json", config)
    if "architecture" in config:
        name = config["architecture"]
        require(timm.arguments_of(name), f"its architecture is {name!r}; {SUPPORTED}")
        module, layout, preprocessing = timm.parse(entries)
    else:
        kind = config.get("model_type")
        require(kind, f"its config.json names no architecture and no model_type; {SUPPORTED}")
        require(kind in list(transformers.MODEL_TYPES), f"its model_type is {kind!r}; {SUPPORTED}")
        module, layout = transformers.parse(entries)
        processor = Entries.of("preprocessor_config.json", read_processor())
        preprocessing = processors.parse(processor, transformers.MODEL_TYPES[kind].processor)
    size = preprocessing.size
    require(getattr(module, "patch", 1) <= size, f"its patch_size is above its input's, {size}")
    return module, layout, preprocessing
