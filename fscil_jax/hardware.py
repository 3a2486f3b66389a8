"""Chooses the fastest arithmetic for this machine, and compiles for it."""

import contextlib
import dataclasses
import functools
import os
import pathlib
import platform
from collections.abc import Callable
from importlib import metadata
from typing import Any

import jax
import numpy as np
import platformdirs

from fscil_jax import __version__
from fscil_jax.models.convolution import Path
from fscil_jax.models.layers import Arithmetic
from fscil_jax.training.task import Source

PRECISIONS = ("auto", "float32")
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


@dataclasses.dataclass(frozen=True)
class Hardware:
    """The devices, and the arithmetic that encoders use on them."""

    arithmetic: Arithmetic = Arithmetic()

    @property
    def mesh(self) -> jax.sharding.Mesh:
        """All devices of all hosts, along one axis."""
        return jax.sharding.Mesh(jax.devices(), ("batch",))

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """Returns `function` compiled for the mesh, with the options that the arithmetic needs.

        Every device gets the whole result.
        """

        @functools.wraps(function)
        def on_mesh(*arguments: Any) -> Any:
            with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
                return function(*arguments)

        options["compiler_options"] = _OPTIONS[self.arithmetic.convolution]
        return jax.jit(on_mesh, out_shardings=jax.NamedSharding(self.mesh, jax.P()), **options)

    def replicate(self, tree: Any) -> Any:
        """Returns arrays that every host has, with a copy on every device."""
        sharding = jax.NamedSharding(self.mesh, jax.P())
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__),
            jax.tree.map(np.asarray, tree),
        )

    def scatter(self, images: Source, rows: np.ndarray) -> jax.Array:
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
        """Returns how many bytes of training images may stay on each device."""
        if jax.process_count() > 1:
            return 0  # Every host would have to decode all of them.
        # A CPU decodes far faster than it trains, so it gains little from keeping them.
        return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**30) // 4


def detect(precision: str = "auto") -> Hardware:
    """Returns the fastest convolution here: in bfloat16 if the hardware has it, else float32."""
    device = jax.local_devices()[0]
    path: Path = "xla"
    if device.platform == "cpu":
        has_bfloat16 = "avx512_bf16" in _processor().get("flags", "")
        # XLA's oneDNN kernels are known to work only there. Matrix products are fast everywhere.
        is_linux_x86 = (platform.system(), platform.machine()) == ("Linux", "x86_64")
        path = "onednn" if is_linux_x86 and jax.__version_info__ >= (0, 11) else "matmul"
    else:  # NVIDIA's cards multiply bfloat16 from compute capability 8 on.
        major = str(getattr(device, "compute_capability", "8")).partition(".")[0]
        has_bfloat16 = not major.isdigit() or int(major) >= 8
    dtype = "bfloat16" if has_bfloat16 and precision == "auto" else "float32"
    return Hardware(Arithmetic(dtype, path))


def exact_products() -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which accelerators do not round float32 matrices to multiply them."""
    return jax.default_matmul_precision("highest")


def configure() -> None:
    """Switches on JAX's persistent compilation cache, unless the user has set one up.

    Importing the package changes no JAX setting; the launchers call this, and so can any program.
    """
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("fscil-jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def describe(hardware: Hardware) -> dict[str, Any]:
    """Returns the hardware and versions that a figure was measured with."""
    libraries = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
    return {
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "processor": _processor().get("model name", platform.machine()),
        "cores": os.cpu_count(),
        **hardware.arithmetic._asdict(),
        "python": platform.python_version(),
        "fscil_jax": __version__,
        **{name: metadata.version(name) for name in libraries},
    }


def _processor() -> dict[str, str]:
    """Returns Linux's description of the processor; other systems use the portable path."""
    if platform.system() != "Linux":
        return {}
    lines = pathlib.Path("/proc/cpuinfo").read_text().splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
