"""A hash of settings and arrays."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np


def fingerprint(*inputs: Any) -> str:
    """Returns the SHA-256 of JSON values, NumPy arrays and the fields of dataclasses.

    Saved models hold this hash of their encoders, so it must stay as it is for the first two.
    """

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            digest = hashlib.sha256(np.ascontiguousarray(value).view(np.uint8)).hexdigest()
            return [value.shape, str(value.dtype), digest]
        return dataclasses.asdict(value)

    return hashlib.sha256(json.dumps(inputs, default=encode, sort_keys=True).encode()).hexdigest()
