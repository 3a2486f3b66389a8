"""Linear maps that shrink the directions in which images of one class vary."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fscil_jax.algebra import unit
from fscil_jax.methods import table
from fscil_jax.methods.method import Base


def whitening(base: Base, strength: float) -> Float[Array, "d d"]:
    """Returns ((1 - strength) I + strength S)^(-1/2), which is symmetric.

    S is the within-class covariance of the normalised base features, scaled to a mean
    eigenvalue of one. Strength 0 gives the identity.
    """
    values, vectors = jnp.linalg.eigh(_covariance(base))
    values = jnp.maximum(values, 0) / jnp.maximum(values.mean(), 1e-9)
    return vectors * ((1 - strength + strength * values) ** -0.5)[None] @ vectors.T


def turned_whitening(base: Base, strength: float | Array) -> Float[Array, "d d"]:
    """Returns `whitening` times a rotation, which no cosine can see, and far sooner."""
    covariance = _covariance(base)
    identity = jnp.eye(len(covariance))
    scaled = covariance / jnp.maximum(covariance.diagonal().mean(), 1e-9)
    return _inverse_factor((1 - strength) * identity + strength * scaled)


def _inverse_factor(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """Returns the upper triangular U with U' matrix U = I: the inverse of Cholesky's factor.

    A large one is made of its halves by matrix products, which a CPU does three times as fast.
    """
    width, half = len(matrix), len(matrix) // 2
    if width <= 400:
        factor = jnp.linalg.cholesky(matrix)
        return jax.scipy.linalg.solve_triangular(factor, jnp.eye(width), lower=True).T
    first = _inverse_factor(matrix[:half, :half])
    coupling = first.T @ matrix[:half, half:]
    second = _inverse_factor(matrix[half:, half:] - coupling.T @ coupling)
    return jnp.block([[first, -first @ coupling @ second], [jnp.zeros_like(coupling.T), second]])


def _covariance(base: Base) -> Float[Array, "d d"]:
    features, is_real = unit(base.features), (base.labels >= 0)[:, None]
    means = table.prototypes(base.statistics(features))
    residuals = jnp.where(is_real, features - means[base.labels], 0)
    return residuals.T @ residuals / is_real.sum()
