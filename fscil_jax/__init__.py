"""Few-shot class-incremental learning in purely functional JAX."""

__version__ = "0.1.0"
