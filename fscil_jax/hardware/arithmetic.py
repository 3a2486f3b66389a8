"""The choices that make an encoder fast on one machine, and change its results only by rounding."""

from typing import Literal, NamedTuple

Path = Literal["xla", "onednn", "matmul"]  # See `models/convolution.py`.


class Arithmetic(NamedTuple):
    """How activations are computed. Parameters are float32 and do not depend on it."""

    dtype: str = "float32"
    convolution: Path = "xla"
