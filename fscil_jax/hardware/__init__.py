"""The machine: its arithmetic, its devices and the other hosts.

`arithmetic` and `sharding` are pure, and the core imports only those two.
"""

from fscil_jax.hardware.machine import PRECISIONS, configure, describe, detect
from fscil_jax.hardware.mesh import Hardware, exact_products

__all__ = ["PRECISIONS", "Hardware", "configure", "describe", "detect", "exact_products"]
