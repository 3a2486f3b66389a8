"""The part of a finished run that a comparison needs, checked and held as arrays."""

from typing import Any, NamedTuple

import numpy as np
from etils import epath

from fscil_jax.hashing import fingerprint
from fscil_jax.report import naming, published, starts, summary
from fscil_jax.storage.runs import Finished, damaged

PAIRED = ("Last", "Average")  # The figures whose draws are compared.


class Scores(NamedTuple):
    """One method in one run. Accuracies are in per cent."""

    figures: dict[str, float]  # By column. Those over the draws are missing if there are none.
    sessions: np.ndarray  # With the split's own shots.
    band: np.ndarray | None  # The draws' mean and deviation: [2, sessions].
    draws: np.ndarray | None  # [draws, PAIRED], or None if the run did not keep each draw.


class Run(NamedTuple):
    """One folder."""

    path: epath.Path
    seed: int
    settings: dict[str, str]  # All but the seed.
    experiment: str  # A hash of the settings, data and first weights: what seeds have in common.
    split: dict[str, Any]
    protocol: str
    start: str
    papers: tuple[published.PaperRow, ...]
    pool: str  # A hash of what decides the pool of shots and its order.
    data_sha256: str
    classes: tuple[int, ...]  # The number seen, by session.
    methods: dict[str, Scores]


def read(run: Finished) -> Run:
    """Returns the run's scores, or raises `UserError` if any of them is missing or no number."""
    try:
        return _read(run)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise damaged(run.path) from error


def have_same_shots(one: Run, other: Run) -> bool:
    """Returns whether draw i of both runs is the same images. See `Protocol.drawn_shots`."""
    # The hash of the data also covers the base images, so a cap on those changes it.
    is_capped = one.split.get("base_images") != other.split.get("base_images")
    is_same_data = is_capped or one.data_sha256 == other.data_sha256
    return (one.seed, one.pool) == (other.seed, other.pool) and is_same_data


def have_same_scores(one: Run, other: Run) -> bool:
    """Returns whether the runs agree in every figure, whether or not they kept each draw."""

    def summed_up(run: Run) -> dict[str, Any]:
        return {name: (s.figures, s.sessions.tolist()) for name, s in run.methods.items()}

    return summed_up(one) == summed_up(other)


def _read(run: Finished) -> Run:
    results, split = run.results, run.results["split"]
    settings = {key: value for key, value in run.settings.items() if key != "seed"}
    # Of the two caps, only the pool's size matters to the draws. The hash covers the lists.
    data = settings.get("data", {}) | {"base_images": None, "pool": None, "lists": None}
    (classes,) = {
        tuple(int(session["classes"]) for session in method["sessions"])
        for method in results["methods"].values()
    }
    # A file of features for each seed is still one experiment.
    has_own_file = [
        n for n, e in settings.get("encoders", {}).items() if "{seed}" in e.get("features", "")
    ]
    encoders = {name: e for name, e in results["encoders"].items() if name not in has_own_file}
    return Run(
        path=run.path,
        seed=int(run.settings["seed"]),
        settings=naming.flattened(settings),
        experiment=fingerprint(settings, run.data_sha256, encoders),
        split=split | {"overlap": int(split.get("overlap", 0))},
        protocol=summary.split_line(split),
        start=starts.of_run(results),
        papers=tuple(
            p for p in published.matching(results) if len(p.sessions) in (0, len(classes))
        ),
        pool=fingerprint(split["sha256"], split.get("pool_images"), data),
        data_sha256=run.data_sha256,
        classes=classes,
        methods={name: _scores(method) for name, method in results["methods"].items()},
    )


def _scores(method: dict[str, Any]) -> Scores:
    sessions, draws = _numbers([s["accuracy"] for s in method["sessions"]]), method["draws"]
    figures = {"First": sessions[0], "Last": method["last"], "Average": method["average"]}
    figures |= {key.title(): method["sessions"][-1][key] for key in ("base", "novel", "harmonic")}
    figures["PD"] = figures["First"] - figures["Last"]
    band: np.ndarray | None = None
    each: np.ndarray | None = np.zeros((0, len(PAIRED)))
    if count := draws["count"]:
        figures |= {f"{name} over draws": draws[f"{name.lower()}_mean"] for name in PAIRED}
        band = _numbers([draws["sessions_mean"], draws["sessions_std"]]).reshape(2, len(sessions))
        each = None
        if "last" in draws:
            each = _numbers([draws[name.lower()] for name in PAIRED]).reshape(len(PAIRED), count).T
    return Scores({name: float(_numbers(x)) for name, x in figures.items()}, sessions, band, each)


def _numbers(values: Any) -> np.ndarray:
    array = np.array(values, np.float64)
    if not (np.abs(array) <= 100.001).all():  # NaN fails this too.
        raise ValueError("an accuracy is not a percentage")
    return array
