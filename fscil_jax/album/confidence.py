"""What scores mean, judged by how the model scores photos that it was not fitted on."""

from typing import NamedTuple

import numpy as np

LEAST_PHOTOS = 20  # That can be held out. With fewer, one photo is over 5% of them.
_STEPS = 16  # Of the search for the sharpness, each of which halves its range.


class Confidence(NamedTuple):
    sharpness: float  # The inverse of the softmax's temperature.
    levels: tuple[float, ...]  # Each held-out photo's best score, in rising order.
    shares: tuple[float, ...]  # Of the photos at or below each level. Every class counts alike.

    def level(self, share: float) -> float:
        """Returns the score that about this share of known photos stay below."""
        # Of n values, the k-th lowest is expected at the share k / (n + 1).
        shares = np.array(self.shares) * len(self.shares) / (len(self.shares) + 1)
        return float(np.interp(share, shares, self.levels))


def of_held_out(scores: np.ndarray, labels: np.ndarray) -> Confidence:
    """Returns the confidence that fits [photos, classes] scores (Guo et al., 2017)."""
    weights = 1 / np.bincount(labels)[labels]
    weights /= weights.sum()
    best = scores.max(1)
    order = np.argsort(best)
    return Confidence(
        _sharpness(scores - best[:, None], scores.argmax(1) == labels, weights),
        tuple(best[order].tolist()),
        tuple(weights[order].cumsum().tolist()),
    )


def _sharpness(gaps: np.ndarray, is_right: np.ndarray, weights: np.ndarray) -> float:
    """Returns the sharpness at which the mean probability is the share of right answers.

    One more right and one more wrong answer are counted, so that a few photos never give certainty.
    """
    accuracy = (len(gaps) * (weights @ is_right) + 1) / (len(gaps) + 2)
    low, high = 0.0, 10.0  # Its logarithm.
    for _ in range(_STEPS):
        middle = (low + high) / 2
        probabilities = 1 / np.exp(np.float32(np.exp(middle)) * gaps).sum(1)
        low, high = (middle, high) if weights @ probabilities < accuracy else (low, middle)
    return float(np.exp(low))
