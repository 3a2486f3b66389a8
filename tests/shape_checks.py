"""Makes the core check its annotated shapes and types at run time. Import it before the package."""

import inspect
import typing

import jax
import jaxtyping
import numpy as np

CORE = ("algebra", "methods", "metrics", "models", "sessions", "training")


def is_array(annotation):
    """Returns whether it is something like Float[Array, "n d"], alone or in a union."""
    members = typing.get_args(annotation) if typing.get_origin(annotation) is typing.Union else ()
    return any(type(member) is type(jaxtyping.Float[jax.Array, ""]) for member in members)


def checked(function):
    """Within one call, jaxtyping holds each name of an axis to one size."""
    signature = inspect.signature(function)
    wanted = {name: kind for name, kind in function.__annotations__.items() if is_array(kind)}

    def wrapper(*arguments, **options):
        result = function(*arguments, **options)
        values = signature.bind(*arguments, **options).arguments | {"return": result}
        for name, kind in wanted.items():
            if name in values and not isinstance(values[name], typing.get_args(kind)):
                raise TypeError(f"{name} is not {kind}")
        return result

    return wrapper if wanted else function


jaxtyping.Array = jax.Array | np.ndarray  # As in JAX's own functions, either will do.
jaxtyping.install_import_hook([f"fscil_jax.{name}" for name in CORE], "shape_checks.checked")
