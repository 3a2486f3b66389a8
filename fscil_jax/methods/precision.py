"""FeCAM's inverse covariance of one class, without a matrix of d x d values.

A covariance of K images has rank K - 1. After shrinkage its inverse is therefore a diagonal matrix
less K outer products (Woodbury's identity), so a distance costs K products and not d.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

# The matrix diag(diagonal) - directions' diag(strengths) directions. A dictionary can be saved.
Precision = dict[str, Array]


def of_class(
    residuals: Float[Array, "n d"], rank: int, shrinkage: float, off_diagonal: float
) -> Precision:
    """Returns the inverse of the shrunk covariance, after its diagonal is normalised to ones.

    `residuals` are the class's features less their mean, and may be padded with zero rows. The
    covariance is that of their `rank` strongest directions.
    """
    width = residuals.shape[1]
    _, vectors = jnp.linalg.eigh(residuals @ residuals.T)
    factor = (vectors.T @ residuals)[::-1][:rank]  # Orthogonal rows; factor' factor is the scatter.
    factor = jnp.pad(factor, [(0, rank - len(factor)), (0, 0)])
    # The normalisation cancels any scale, so the mean variance V1 is made 1.
    factor /= jnp.sqrt(jnp.maximum(jnp.square(factor).sum() / width, 1e-20))
    variances = jnp.square(factor).sum(0)
    pairs = max(1, width * (width - 1))
    mean_covariance = (jnp.square(factor.sum(1)).sum() - variances.sum()) / pairs  # V2.

    # The shrunk covariance is factor' factor + ridge I, plus `everywhere` in each entry.
    everywhere = off_diagonal * shrinkage * mean_covariance
    ridge = shrinkage - everywhere
    strengths = 1 / (ridge * (ridge + jnp.square(factor).sum(1)))
    of_ones = 1 / ridge - (strengths * factor.sum(1)) @ factor  # That inverse, times ones.
    strength_of_ones = everywhere / (1 + everywhere * of_ones.sum())  # Sherman and Morrison.
    diagonal = variances + shrinkage
    return {
        "diagonal": diagonal / ridge,
        "directions": jnp.concatenate([factor, of_ones[None]]) * jnp.sqrt(diagonal)[None],
        "strengths": jnp.append(strengths, strength_of_ones),
    }


def times(precision: Precision, vector: Float[Array, " d"]) -> Float[Array, " d"]:
    """Returns P v."""
    along = precision["strengths"] * (precision["directions"] @ vector)
    return precision["diagonal"] * vector - along @ precision["directions"]


def squared_lengths(precisions: Precision, x: Float[Array, "n d"]) -> Float[Array, "n c"]:
    """Returns x' P x for each image, and for each class in a stack of precisions."""
    along = jnp.einsum("nd,crd->nrc", x, precisions["directions"])
    removed = (jnp.square(along) * precisions["strengths"].T[None]).sum(1)
    return jnp.square(x) @ precisions["diagonal"].T - removed
