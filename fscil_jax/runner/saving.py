"""A run's `model/`: its main method after the last session."""

import contextlib

import jax
import numpy as np
from etils import epath
from jaxtyping import PyTree

from fscil_jax import pipeline
from fscil_jax.errors import UserError
from fscil_jax.hashing import fingerprint
from fscil_jax.methods.table import State
from fscil_jax.model import Model
from fscil_jax.runner import stages
from fscil_jax.runner.stages import Embedded, Encoders, Run
from fscil_jax.storage import checkpoints, containers, knowledge_base, workdir


def model_of(run: Run, encoders: Encoders, embedded: Embedded, last: State) -> Model:
    """Returns the model that the split's own shots give."""
    split, method = run.data.split, run.experiment.methods[run.experiment.method]
    base = np.split(split.base.rows, np.bincount(split.base.labels).cumsum()[:-1])
    shots = split.pool.rows[split.own_shots()].reshape(-1, split.shots)
    later = np.arange(1, split.sessions + 1).repeat(split.ways).tolist()
    # A method that reads a file of features gives a model that takes feature vectors.
    takes_images = method.views_by_encoder(embedded).keys() <= encoders.keys()
    return Model(
        encoders={name: keyed.encoder for name, keyed in encoders.items() if takes_images},
        method=method,
        state=last,
        widths=pipeline.widths(stages.read(method, embedded, "test")),
        names=split.names,
        image_hashes=tuple(
            tuple(digest.tobytes().hex() for digest in run.data.digests[rows])
            for rows in (*base, *shots)
        ),
        arrivals=(*[0] * split.base_classes, *later),
        base_rows=split.base_classes,
    )


def save(run: Run, model: Model, path: epath.Path, aside: epath.Path) -> bool:
    """Writes the model, and returns whether it had to move another one to `aside`.

    If an earlier launch wrote the same model, that one stays, with whatever was added to it since.
    To know that, the run keeps the state that it wrote.
    """
    key = fingerprint(run.experiment.to_dict(), run.data.sha256)[:16]
    record = run.cache.folder / f"last-state-{key}"
    state, is_there = containers.to_plain(model.state._asdict()), knowledge_base.exists(path)
    if is_there:
        with contextlib.suppress(UserError):  # Without its record, the model counts as another.
            written, _ = checkpoints.load(record)
            if _agree(written, state) and knowledge_base.has_encoders_of(path, model):
                return False
        workdir.move_model(path, aside)
    record.rmtree(missing_ok=True)
    knowledge_base.save(model, path)
    checkpoints.save(record, state)
    return is_there


def _agree(first: PyTree, second: PyTree) -> bool:
    """Returns whether two trees differ only by rounding, as the same sums do on a GPU."""

    def is_close(a: np.ndarray, b: np.ndarray) -> bool:
        a, b = (
            np.nan_to_num(np.atleast_1d(x).astype(np.float64), posinf=0, neginf=0) for x in (a, b)
        )
        row_scale = np.abs(a).max(-1, keepdims=True)
        return a.shape == b.shape and bool(np.all(np.abs(a - b) <= 1e-5 * row_scale))

    (old, old_layout), (new, new_layout) = map(jax.tree.flatten, (first, second))
    return str(old_layout) == str(new_layout) and all(map(is_close, old, new))
