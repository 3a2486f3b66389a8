"""The devices as one mesh: compiling for them, and putting arrays on them."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from fscil_jax.hardware import hosts
from fscil_jax.hardware.arithmetic import Arithmetic

_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
_OPTIONS: dict[str, dict[str, Any]] = {
    "xla": {},
    "matmul": _WIDE_VECTORS,
    "onednn": {
        **_WIDE_VECTORS,
        "xla_cpu_use_onednn": True,
        "xla_cpu_experimental_onednn_custom_call": True,
    },
}


def exact_products() -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which accelerators do not round float32 matrices to multiply them."""
    return jax.default_matmul_precision("highest")


@dataclasses.dataclass(frozen=True)
class Hardware:
    """The devices, and the arithmetic that encoders use on them."""

    arithmetic: Arithmetic = Arithmetic()
    has_int8: bool = False  # Whether 8-bit matrix products are the fastest here.

    @property
    def mesh(self) -> jax.sharding.Mesh:
        """All devices of all hosts, along one axis."""
        return jax.sharding.Mesh(jax.devices(), ("batch",))

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Makes `sharded` divide arrays among these devices, and float32 mean float32 on them."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh))
            if self.arithmetic == Arithmetic("float32", "xla"):  # The CPU's paths never round.
                stack.enter_context(exact_products())
            yield

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """Returns `function` compiled for the mesh, with the options that the arithmetic needs.

        Every device gets the whole result.
        """

        @functools.wraps(function)
        def on_mesh(*arguments: Any) -> Any:
            with self.tracing():
                return function(*arguments)

        options["compiler_options"] = _OPTIONS[self.arithmetic.convolution]
        return jax.jit(on_mesh, out_shardings=jax.NamedSharding(self.mesh, jax.P()), **options)

    def replicate(self, tree: Any) -> Any:
        """Returns arrays that every host has, with a copy on every device."""
        sharding = jax.NamedSharding(self.mesh, jax.P())

        def place(x: Any) -> jax.Array:
            if isinstance(x, jax.Array) and (x.sharding == sharding or jax.process_count() == 1):
                return jax.device_put(x, sharding)  # Which copies nothing that is in place.
            x = np.asarray(x)
            return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)

        return jax.tree.map(place, tree)

    def scatter(self, images: Any, rows: np.ndarray) -> jax.Array:
        """Returns `images[rows]`, divided among the devices along the second axis of `rows`.

        That axis is padded to divide evenly. Each host reads its own devices' rows only.
        """
        rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % self.mesh.size)], mode="edge")
        sharding = jax.NamedSharding(self.mesh, jax.P(None, "batch"))
        shares = sharding.addressable_devices_indices_map(rows.shape)
        parts = [jax.device_put(images[rows[index]], device) for device, index in shares.items()]
        shape = *rows.shape, *parts[0].shape[2:]
        return jax.make_array_from_single_device_arrays(shape, sharding, parts)

    def room_for_images(self) -> int:
        """Returns how many bytes of training images may stay on a device: a quarter of it."""
        # A CPU decodes far faster than it trains, so it gains little from keeping them.
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**30)
        return int(hosts.gathered(limit >> 20).min()) << 18
