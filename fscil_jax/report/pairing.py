"""Paired differences between two rows, with Student's t intervals."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fscil_jax.report.scores import Run, have_same_shots

CONFIDENCE = 0.95


class Gain(NamedTuple):
    """A row minus its baseline, in points, for each figure of `scores.PAIRED`."""

    over: str  # The independent unit, "seeds" or "draws"; or else why there is no gain.
    pairs: int | None = None
    mean: np.ndarray | None = None
    margin: np.ndarray | None = None  # Half of the interval's width. One draw gives none.


def gain(
    seeds: Mapping[int, Run], method: str, baseline: Mapping[int, Run], baseline_method: str
) -> Gain:
    """Returns the gain over the seeds and draws that both rows have.

    The draws of one seed share a trained encoder, so they are not independent of each other when
    the training is repeated. With several seeds, each seed's mean difference is one observation.
    """
    pairs = [(run, baseline[seed]) for seed, run in seeds.items() if seed in baseline]
    if not pairs:
        return Gain("not paired: other seeds")
    if not all(have_same_shots(*pair) for pair in pairs):
        return Gain("not paired: other shots")
    differences = []
    for run, other in pairs:
        ours, theirs = run.methods[method].draws, other.methods[baseline_method].draws
        if ours is not None and theirs is not None:
            count = min(len(ours), len(theirs))  # A draw does not depend on how many follow it.
            differences.append(ours[:count] - theirs[:count])
    if not differences:
        return Gain("not paired: draws not kept")
    if not len(differences[0]):
        return Gain("not paired: no draws")
    if len(differences) == 1:
        return _t_interval("draws", differences[0])
    return _t_interval("seeds", np.stack([seed.mean(0) for seed in differences]))


def _t_interval(unit: str, observations: np.ndarray) -> Gain:
    count, mean = len(observations), observations.mean(0)
    if count == 1:
        return Gain(unit, count, mean)

    from scipy import special  # Slow to import, though much quicker than scipy.stats.

    quantile = special.stdtrit(count - 1, (1 + CONFIDENCE) / 2)
    return Gain(unit, count, mean, quantile * observations.std(0, ddof=1) / np.sqrt(count))
