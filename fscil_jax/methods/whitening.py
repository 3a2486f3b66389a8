"""A linear map that shrinks the directions in which images of one class vary."""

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
    features = unit(base.features)
    means = table.prototypes(table.summarise(features, base.labels, base.classes))
    residuals = features - means[base.labels]
    values, vectors = jnp.linalg.eigh(residuals.T @ residuals / len(residuals))
    values = jnp.maximum(values, 0) / jnp.maximum(values.mean(), 1e-9)
    return vectors * ((1 - strength + strength * values) ** -0.5)[None] @ vectors.T
