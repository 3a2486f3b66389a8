"""Muon (Jordan et al., 2024): momentum whose singular values are all moved toward one."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

_QUINTIC = (3.4445, -4.775, 2.0315)


def orthogonalised(update: Float[Array, "*inputs filters"]) -> Array:
    """Returns the update after three Newton-Schulz steps.

    The steps act on the small Gram matrix, so only two products have the update's own size.
    `optax.contrib.muon` has six, which on a CPU take nearly as long as the network.
    """
    x = update.reshape(-1, update.shape[-1])
    is_wide = x.shape[0] < x.shape[1]
    x = (x.T if is_wide else x) / (jnp.linalg.norm(x) + 1e-8)
    gram, (a, b, c) = x.T @ x, _QUINTIC
    total = None
    for _ in range(3):
        step = a * jnp.eye(len(gram)) + b * gram + c * gram @ gram
        total, gram = step if total is None else total @ step, step @ gram @ step
    x = x @ total
    return (x.T if is_wide else x).reshape(update.shape)


def muon(
    rate: optax.Schedule, momentum: float, nesterov: bool, decay: float
) -> optax.GradientTransformation:
    """Returns the optimiser, with weight decay that is decoupled from the gradient."""
    return optax.chain(
        optax.trace(momentum, nesterov),
        optax.stateless_with_tree_map(lambda update, _: orthogonalised(update)),
        optax.add_decayed_weights(decay),
        optax.scale_by_learning_rate(rate),
    )
