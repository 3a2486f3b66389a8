"""The contents of `results.json`."""

import math
from typing import Any

import numpy as np

from fscil_jax.data.protocol import DataSettings, Protocol
from fscil_jax.metrics import Accuracies
from fscil_jax.progress import Meter
from fscil_jax.runner.reading import Data


def describe_method(accuracies: Accuracies, split: Protocol) -> dict[str, Any]:
    """Returns a method's entry, from accuracies whose first draw is the split's own shots."""
    columns = {name: np.asarray(x, np.float64) for name, x in accuracies._asdict().items()}
    sessions = [
        {
            "classes": split.base_classes + session * split.ways,
            **{name: _number(values[0, session]) for name, values in columns.items()},
        }
        for session in range(split.sessions + 1)
    ]
    per_draw = {
        "last": columns["accuracy"][:, -1],
        "average": columns["accuracy"].mean(1),
        **{f"last_{name}": columns[name][:, -1] for name in Accuracies._fields[1:]},
        "sessions": columns["accuracy"],
    }
    draws: dict[str, Any] = {"count": len(per_draw["last"]) - 1}
    for name, values in per_draw.items():
        draws[f"{name}_mean"] = values[1:].mean(0).round(4).tolist() if draws["count"] else None
        draws[f"{name}_std"] = values[1:].std(0).round(4).tolist() if draws["count"] else None
    draws |= {name: values[1:].round(4).tolist() for name, values in per_draw.items()}
    last, average = _number(per_draw["last"][0]), _number(per_draw["average"][0])
    return {"sessions": sessions, "last": last, "average": average, "draws": draws}


def describe_split(data: Data, settings: DataSettings) -> dict[str, Any]:
    """Returns what tells two runs' protocols apart."""
    dataset, split, digests = data.dataset, data.split, data.digests
    is_published = bool(dataset.standard and dataset.standard.is_published)
    return {
        "standard": split.standard and is_published and not settings.base_shots,
        "shots_from": "lists" if split.standard else "seed",
        "sha256": split.hash_of_pixels(digests),
        "data": settings.name,
        "validation": settings.validation,
        "lists": settings.lists,
        "base_shots": settings.base_shots,
        "base_images": len(split.base.rows),
        "pool_images": len(split.pool.rows),
        "test_images": len(split.test.rows),
        "overlap": split.overlap(digests),
    }


def describe_memory(meter: Meter) -> dict[str, Any]:
    """Returns each stage's peak in gigabytes. A CPU has no device memory of its own."""

    def gigabytes(count: int | None) -> float | None:
        return None if count is None else round(count / 1e9, 2)

    return {
        stage: {"host": gigabytes(meter.host_bytes[stage]), "device": gigabytes(device)}
        for stage, device in meter.device_bytes.items()
    }


def _number(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), 4)
