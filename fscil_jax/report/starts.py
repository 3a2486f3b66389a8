"""What a run's encoders started from. Runs with different starts never share a table."""

import re
from typing import Any

FILE, PRETRAINED = "features from a file", "pretrained"
SAVED, SCRATCH = "started from saved weights", "from scratch"


def of_encoder(encoder: dict[str, Any]) -> str:
    """Returns the start of one entry of a run's "encoders"."""
    if encoder.get("features"):
        return FILE
    network, weights = encoder["network"], encoder["weights"]
    if network.startswith("hf:") or re.search(r"[/\\]", network) or network == weights:
        return PRETRAINED  # A repository or a folder.
    if not weights:
        return SCRATCH
    if re.fullmatch(r"[\w.-]+/[\w.-]+@\w+", weights):  # A repository and its revision.
        return PRETRAINED

    # The weights are the user's: a copy of a pretrained network's, or a saved model.
    from fscil_jax.models.networks import NETWORKS  # Slow, since it loads JAX.

    return PRETRAINED if network in NETWORKS and NETWORKS[network].published else SAVED


def of_run(results: dict[str, Any]) -> str:
    """Returns the start of the run's encoder that may have seen the most other data."""
    return min(
        map(of_encoder, results["encoders"].values()), key=[FILE, PRETRAINED, SAVED, SCRATCH].index
    )


def describe(encoder: dict[str, Any]) -> str:
    """Returns an encoder and its start, in a few words."""
    start = of_encoder(encoder)
    if start == FILE:
        return f"{start}: {encoder['features']}, sha256 {encoder['sha256'][:16]}"
    return f"{encoder['network']}, {start}" + (f": {w}" if (w := encoder["weights"]) else "")
