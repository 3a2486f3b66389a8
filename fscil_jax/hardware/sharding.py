"""The one call that divides work among devices."""

import jax
from jaxtyping import Array


def sharded(x: Array, axis: int = 0) -> Array:
    """Returns the same values, divided along `axis` among the devices of an enclosing mesh.

    The compiler shards whatever is computed from them, and pads a size that does not divide.
    """
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.size < 2:
        return x
    return jax.lax.with_sharding_constraint(x, jax.P(*[None] * axis, mesh.axis_names))
