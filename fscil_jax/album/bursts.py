"""Bursts: photos of one class that are nearly the same picture, and so teach as much as one.

Distances here are one minus the cosine.
"""

import numpy as np

NEAR = 0.08  # No burst is wider. Shifted crops of a photo are about 0.03 apart.
SHARE = 0.2  # Nor is one wider than this share of the usual distance between photos.
_AT_ONCE = 2048  # Photos of one class that are compared in all pairs.


def firsts(vectors: np.ndarray, labels: np.ndarray, is_pretrained: bool) -> np.ndarray:
    """Returns the first row of each row's burst. A class's rows must lie together.

    To a pretrained network, different photos are never very close, so a whole class can be one
    burst. Other features may have tight classes, so they are judged by the distance within those.
    """
    lengths = np.maximum(np.sqrt(np.einsum("nd,nd->n", vectors, vectors)), 1e-12)
    if is_pretrained:
        usual = 1 - np.square((1 / lengths) @ vectors / len(vectors)).sum()
    else:
        cosines = np.einsum("nd,nd->n", vectors[1:], vectors[:-1]) / (lengths[1:] * lengths[:-1])
        within = 1 - cosines[labels[1:] == labels[:-1]]
        usual = np.median(within) if len(within) else 0
    limit, found = min(NEAR, SHARE * float(usual)), np.arange(len(labels))
    for rows in np.split(found.copy(), np.flatnonzero(np.diff(labels)) + 1):
        if len(rows) > _AT_ONCE:  # Near photos are near along any direction too.
            rows = rows[np.argsort(vectors[rows] @ vectors[rows[0]] / lengths[rows], kind="stable")]
        for start in range(0, len(rows) - 1, _AT_ONCE):
            part = np.sort(rows[start : start + _AT_ONCE])
            found[part] = part[_grouped(vectors[part] / lengths[part, None], limit)]
    return found


def _grouped(units: np.ndarray, limit: float) -> np.ndarray:
    """Returns each row's first fellow, in groups whose mean distance is within the limit."""
    distances = np.maximum(1 - units @ units.T, 0)[np.triu_indices(len(units), 1)]
    if not (distances < limit).any():
        return np.arange(len(units))
    from scipy.cluster import hierarchy  # Slow to import, and predicting does not need it.

    groups = hierarchy.fcluster(hierarchy.linkage(distances, "average"), limit, "distance")
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return first[group]
