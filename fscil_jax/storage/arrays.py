"""A tree of arrays in Orbax's layout. This is the only module that calls Orbax or TensorStore.

They take some paths for patterns, buckets or locks, and refuse those that are not UTF-8. So only a
plain path is written in place, and any other through a temporary folder. Reading is from memory.
"""

import concurrent.futures
import contextlib
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import tensorstore
from etils import epath

Tree = dict[str, Any]  # Nested dictionaries of arrays.
# The writer's own database. Orbax also merges it into a second index, which some models lack.
_DATABASE = "state/ocdbt.process_0/"
_EMPTY: dict[str, Any] = {"Dict": dict, "NamedTuple": dict, "List": list, "Tuple": tuple}
_PLAIN = re.compile(r"(?!/(gs|s3|az)/|.*__lock)[\w /.-]+", re.ASCII)
_SEQUENCE = 1  # Orbax's code for a key that is a position in a list.


def write(folder: epath.Path, tree: Tree) -> None:
    """Writes the tree into a new folder."""
    path = os.path.realpath(folder)
    if _PLAIN.fullmatch(path):
        _write_with_orbax(path, tree)
        return
    with tempfile.TemporaryDirectory() as scratch:
        _write_with_orbax(f"{scratch}/arrays", tree)
        shutil.copytree(f"{scratch}/arrays", folder, copy_function=shutil.copyfile)


def read(files: Mapping[str, bytes]) -> Tree:
    """Returns the tree of NumPy arrays, given the contents of the files that `write` made."""
    context = tensorstore.Context()
    memory = tensorstore.KvStore.open("memory://", context=context).result()
    for name, content in files.items():
        memory[name] = content
    database = {"driver": "ocdbt", "base": {"driver": "memory", "path": _DATABASE}}

    def value(keys: list[dict[str, Any]], about: dict[str, Any]) -> Any:
        if about["skip_deserialize"]:
            return _EMPTY.get(about["value_type"], lambda: None)()
        name = ".".join(key["key"] for key in keys)
        spec = {"driver": "zarr3", "kvstore": {**database, "path": name}}
        return tensorstore.open(spec, context=context).result().read()  # In the background.

    tree: dict[Any, Any] = {}
    for leaf in json.loads(files["state/_METADATA"])["tree_metadata"].values():
        keys, node = leaf["key_metadata"], tree
        *above, last = (int(k["key"]) if k["key_type"] == _SEQUENCE else k["key"] for k in keys)
        for key in above:
            node = node.setdefault(key, {})
        node[last] = value(keys, leaf["value_metadata"])
    return jax.tree.map(lambda reading: reading.result(), _with_lists(tree))


def _with_lists(node: Any) -> Any:
    """Turns each dictionary whose keys are positions into a list."""
    if not isinstance(node, dict):
        return node
    if 0 in node:
        return [_with_lists(node[i]) for i in range(len(node))]
    return {key: _with_lists(item) for key, item in node.items()}


def _write_with_orbax(path: str, tree: Tree) -> None:
    import orbax.checkpoint as orbax  # Slow to import, and reading does not need it.
    from orbax.checkpoint import type_handlers

    class Patient(type_handlers.NumpyHandler):
        """Waits for every write. After a failure Orbax would not, and they print tracebacks."""

        async def serialize(self, values: Any, infos: Any, args: Any = None) -> list[Any]:
            start = super().serialize
            writes = [await start([v], [info]) for v, info in zip(values, infos, strict=True)]
            with contextlib.ExitStack() as waits:  # It runs every callback, even if one raises.
                for write in itertools.chain(*writes):
                    waits.callback(write.result)
            return []

    host = jax.process_index()  # This writer does not wait for other hosts.
    alone = orbax.options.MultiprocessingOptions(host, {host}, f"host{host}")
    leaves = type_handlers.create_type_handler_registry(
        (np.ndarray, Patient()), (jax.Array, type_handlers.ArrayHandler())
    )
    # Compression would save a tenth of the space, and take most of the time of reading.
    arrays = orbax.PyTreeCheckpointHandler(
        use_zarr3=True,
        use_compression=False,
        multiprocessing_options=alone,
        type_handler_registry=leaves,
    )
    options = orbax.CompositeOptions(multiprocessing_options=alone)
    handler = orbax.CompositeCheckpointHandler(composite_options=options, state=arrays)
    checkpointer = orbax.Checkpointer(handler, multiprocessing_options=alone)
    # NumPy arrays record no devices, so any machine can load them.
    state = orbax.args.PyTreeSave(jax.tree.map(np.asarray, tree))
    # Ctrl-C reaches only the main thread, which then waits here for Orbax's threads to end.
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(checkpointer.save, path, orbax.args.Composite(state=state)).result()
        except (ValueError, RuntimeError) as error:  # How TensorStore reports a full disk.
            raise OSError(str(error).partition(" [")[0].rpartition(": ")[2]) from error
