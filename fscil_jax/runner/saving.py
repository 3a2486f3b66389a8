"""A run's `model/`: its main method after the last session."""

import jax
import numpy as np
from etils import epath

from fscil_jax import pipeline
from fscil_jax.methods import table
from fscil_jax.methods.table import State
from fscil_jax.model import Model
from fscil_jax.runner import stages
from fscil_jax.runner.stages import Embedded, Encoders, Run
from fscil_jax.storage import containers, knowledge_base, workdir


def model_of(run: Run, encoders: Encoders, embedded: Embedded, last: State) -> Model:
    """Returns the model that the split's own shots give."""
    split, method = run.data.split, run.experiment.methods[run.experiment.method]
    base = np.split(split.base.rows, np.bincount(split.base.labels).cumsum()[:-1])
    shots = split.pool.rows[split.own_shots()].reshape(-1, split.shots)
    later = np.arange(1, split.sessions + 1).repeat(split.ways).tolist()
    return Model(
        encoders={name: keyed.encoder for name, keyed in encoders.items()},
        method=method,
        state=last,
        widths=pipeline.widths(stages.read(method, embedded, "test")),
        names=split.names,
        image_hashes=tuple(
            tuple(digest.tobytes().hex() for digest in run.data.digests[rows])
            for rows in (*base, *shots)
        ),
        arrivals=(*[0] * split.base_classes, *later),
    )


def save(model: Model, path: epath.Path, aside: epath.Path) -> None:
    """Writes the model, and moves another one that is there to `aside`.

    If the same model is there, it stays, with whatever was added to it.
    """
    if knowledge_base.exists(path):
        if _derives_from(knowledge_base.load(path), model):
            return
        workdir.move_model(path, aside)
    knowledge_base.save(model, path)


def _derives_from(saved: Model, model: Model) -> bool:
    """Returns whether the two agree, up to rounding, in all that no `add` or `remove` changed."""
    pairs = zip(saved.names, saved.arrivals, model.arrivals, strict=False)
    rows = np.flatnonzero([bool(name) and now == then for name, now, then in pairs])

    def arrays(model: Model) -> list[np.ndarray]:
        variables = {name: encoder.variables for name, encoder in model.encoders.items()}
        state = table.map_rows(lambda column: column[rows], model.state)
        return jax.tree.leaves(jax.device_get((variables, containers.to_plain(state))))

    old, new = arrays(saved), arrays(model)
    return list(map(np.shape, old)) == list(map(np.shape, new)) and all(
        np.allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True)
        for a, b in zip(old, new, strict=True)
    )
