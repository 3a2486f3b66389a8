"""The attention over older classes that a class's weight was made with, for `explain`."""

import jax
import jax.numpy as jnp
import numpy as np

from fscil_jax import hardware
from fscil_jax.methods.method import Method, Session
from fscil_jax.model import Model

Shares = tuple[tuple[int, float], ...]  # Rows of the table, and the attention on each.
_KEPT = 100  # The most shares that are saved for one class.


def of(model: Model, row: int) -> Shares | None:
    """Returns the attention that wrote a row's weight, or None if none did."""
    if model.album:  # All its classes were fitted together.
        return None
    kept = dict(model.lenders)
    return kept[row] if row in kept else _of_session(model, model.arrivals[row]).get(row)


def kept_before_changing(model: Model, rows: set[int]) -> Model:
    """Returns the model with the other classes' attention written down.

    Attention is otherwise computed again from the table, where `rows` are about to change.
    """
    if model.method.attends_to_shared or type(model.method).attention is Method.attention:
        return model
    kept = dict(model.lenders)
    others = [row for row, name in enumerate(model.names) if name and row not in rows]
    for session in {model.arrivals[row] for row in others if row not in kept}:
        for row, shares in _of_session(model, session).items():
            kept.setdefault(row, tuple(sorted(shares, key=lambda share: -share[1])[:_KEPT]))
    return model._replace(lenders=tuple((row, kept[row]) for row in others if row in kept))


def _of_session(model: Model, session: int) -> dict[int, Shares]:
    """Returns the attention of each row that this session was the last to write."""
    if session == 0:
        return {}
    state, seen = model.state, np.asarray(model.state.seen)
    arrivals = np.array(model.arrivals)
    together = np.flatnonzero(seen[: len(arrivals)] & (arrivals == session))
    # Rows are in order of arrival. So one that was refined later existed if a row after it did.
    is_old = seen & (np.arange(len(seen)) <= np.flatnonzero(arrivals <= session).max())
    is_old[together] = False
    if not (is_old.any() or model.method.attends_to_shared):
        return {}
    statistics = jax.tree.map(lambda column: column[together], state.statistics)
    written = Session(statistics, jnp.ones(len(together), bool), jnp.asarray(is_old))
    with hardware.exact_products():
        attention = model.method.attention(state, written)
    if attention is None:
        return {}
    values = np.asarray(attention)
    lenders = np.flatnonzero(is_old[: values.shape[1]] | values.any(0)).tolist()
    return {
        row: tuple(zip(lenders, shares[lenders].tolist(), strict=True))
        for row, shares in zip(together.tolist(), values, strict=True)
    }
