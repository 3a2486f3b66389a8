"""What the tuned twin does to a network, and the stock one does not."""

from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.twin.batches import DEVICE, Spec, normalise

ON_GPU = DEVICE.type == "cuda"
torch.backends.cudnn.benchmark = True


def tune(spec: Spec, model: nn.Module) -> Any:
    if not spec["tuned"]:
        return model
    model = model.to(memory_format=torch.channels_last)
    return torch.compile(model) if ON_GPU else model


def autocast(spec: Spec) -> Any:
    is_allowed = spec.get("precision") != "float32"
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=spec["tuned"] and is_allowed)


def exact_input(spec: Spec, images: np.ndarray) -> torch.Tensor:
    """Returns normalised images, and switches off the rounding of float32 on a GPU."""
    torch.backends.cudnn.allow_tf32 = False
    return normalise(spec, torch.from_numpy(images).to(DEVICE))
