"""What this machine has, and which arithmetic is fastest on it."""

import functools
import os
import pathlib
import platform
from importlib import metadata, util
from typing import Any

import jax
import platformdirs

from fscil_jax import __version__
from fscil_jax.hardware.arithmetic import Arithmetic, Path
from fscil_jax.hardware.mesh import Hardware

PRECISIONS = ("auto", "float32")


def detect(precision: str = "auto") -> Hardware:
    """Returns the fastest convolution here: in bfloat16 if the hardware has it, else float32."""
    device = jax.local_devices()[0]
    path: Path = "xla"
    has_int8 = False
    if device.platform == "cpu":
        flags = _processor().get("flags", "")
        has_bfloat16 = "avx512_bf16" in flags
        # XLA's oneDNN kernels are known to work only there. Matrix products are fast everywhere.
        is_linux_x86 = (platform.system(), platform.machine()) == ("Linux", "x86_64")
        path = "onednn" if is_linux_x86 else "matmul"
        has_int8 = path == "onednn" and "avx512_vnni" in flags
    else:  # NVIDIA's cards multiply bfloat16 from compute capability 8 on.
        major = str(getattr(device, "compute_capability", "8")).partition(".")[0]
        has_bfloat16 = not major.isdigit() or int(major) >= 8
    dtype = "bfloat16" if has_bfloat16 and precision == "auto" else "float32"
    return Hardware(Arithmetic(dtype, path), has_int8 and precision == "auto")


def configure(accelerator: bool = True) -> None:
    """Shortens compilation, where the user has not set these things up. Call it before using JAX.

    Without `accelerator`, JAX leaves any GPU or TPU alone, unless JAX_PLATFORMS names it.
    Importing the package changes no JAX setting; the launchers call this, and so can any program.
    """
    if not accelerator and not jax.config.jax_platforms:  # type: ignore[attr-defined]
        jax.config.update("jax_platforms", "cpu")
    flags = os.environ.get("XLA_FLAGS", "")
    has_cuda = any(util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))
    if has_cuda and "triton_gemm" not in flags:
        # XLA would compile dozens of Triton kernels for each matrix product. cuBLAS's are ready.
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_enable_triton_gemm=false".strip()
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
    return _cpuinfo() if platform.system() == "Linux" else {}


@functools.cache  # Reading it takes milliseconds on a large server, and each prediction asks.
def _cpuinfo() -> dict[str, str]:
    lines = pathlib.Path("/proc/cpuinfo").read_text().splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
