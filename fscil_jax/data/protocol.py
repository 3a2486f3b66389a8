"""The protocol: which image belongs to which session."""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import numpy as np

from fscil_jax.data.dataset import Dataset, Standard
from fscil_jax.errors import require, require_range

Rows = list[np.ndarray]  # Rows of the data set, per class.


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """Settings under `config.data`."""

    name: str = "cifar100"
    base_classes: int = 60
    ways: int = 5
    shots: int = 5
    base_shots: int = 0  # Above 0, the base session is few-shot too, with this many images a class.
    lists: str = ""  # A folder of your own session_<n>.txt, in place of the data set's split.
    seed: int = 0  # Of seeded splits, the validation protocol and the two caps.
    shuffle_classes: bool = False  # Classes arrive in a seeded order, not the data set's.
    base_images: int = 0  # The most training images per base class; 0 is all.
    pool: int = 0  # The most images per new class that draws sample from; 0 is all.
    validation: bool = False  # Use only the base classes' training images.
    validation_classes: float = 0.4  # The share of base classes that then act as new.
    validation_images: float = 0.2  # The share of each class's images that then act as test.

    def __post_init__(self) -> None:
        require_range(self, "base_classes", low=2)
        require_range(self, "ways", "shots", low=1)
        require_range(self, "seed", "base_shots", "base_images", "pool", low=0)
        require_range(self, "validation_classes", "validation_images", low=0.01, high=0.99)
        require(self.pool == 0 or self.pool >= self.shots, "pool must be 0, or at least shots")
        require(
            not 0 < self.base_images < self.base_shots,
            "base_images must be 0, or at least base_shots",
        )
        require(
            not (self.lists and self.shuffle_classes),
            "lists fix the order of classes, so shuffle_classes must be false",
        )


class Part(NamedTuple):
    """Rows of the data set, sorted by label. Labels count classes in order of arrival."""

    rows: np.ndarray
    labels: np.ndarray


class Protocol(NamedTuple):
    """The images of one experiment."""

    names: tuple[str, ...]  # In order of arrival.
    base_classes: int
    ways: int
    shots: int
    base: Part
    pool: Part  # New classes' training images. Each class's first `shots` are the split's own.
    test: Part
    standard: bool  # It follows the data set's own lists.
    defining: Rows  # What the hashes cover: base images, shots and test images, before any cap.

    @property
    def sha256(self) -> str:
        """A hash of the defining row numbers. It says nothing of their pixels."""
        return self._hash([sorted(rows.tolist()) for rows in self.defining])

    def hash_of_pixels(self, digests: np.ndarray) -> str:
        """Returns a hash of the defining images, given the hash of each row's pixels."""
        return self._hash([sorted(map(bytes, digests[rows])) for rows in self.defining])

    def _hash(self, images: list[list[Any]]) -> str:
        return hashlib.sha256(repr((self.base_classes, self.ways, images)).encode()).hexdigest()

    def overlap(self, digests: np.ndarray) -> int:
        """Returns how many test images have the same pixels as a training image."""
        training = set(map(bytes, digests[np.concatenate([self.base.rows, self.pool.rows])]))
        return sum(bytes(digest) in training for digest in digests[self.test.rows])

    @property
    def sessions(self) -> int:
        """The number of incremental sessions."""
        return (len(self.names) - self.base_classes) // self.ways

    @property
    def rows(self) -> np.ndarray:
        """Every row of the data set that the experiment reads."""
        return np.concatenate([self.base.rows, self.pool.rows, self.test.rows])

    def own_shots(self) -> np.ndarray:
        """Returns the split's shots as positions in `pool`: [sessions, ways, shots]."""
        _, starts = np.unique(self.pool.labels, return_index=True)
        return (starts[:, None] + np.arange(self.shots)).reshape(-1, self.ways, self.shots)

    def drawn_shots(self, seed: int, draw: int) -> np.ndarray:
        """Returns one random draw of distinct shots, shaped like `own_shots`."""
        noise = np.random.default_rng((seed, draw)).random(len(self.pool.rows))
        return np.lexsort((noise, self.pool.labels))[self.own_shots()]


def split(dataset: Dataset, settings: DataSettings) -> Protocol:
    """Returns the standard protocol if the settings are the data set's, else a seeded one."""
    base, ways, shots = settings.base_classes, settings.ways, settings.shots
    shape = dataset.standard
    standard = shape is not None and shape[:3] == (base, ways, shots)
    order = list(shape.order if shape and standard else ()) or list(range(len(dataset.names)))
    _check_shape(len(order), settings)
    rng = np.random.default_rng(settings.seed)
    # A seeded shuffle of each class, so that its first images are a random sample.
    train = [rng.permutation(rows) for rows in _by_class(dataset, ~dataset.is_test)]
    test = _by_class(dataset, dataset.is_test)
    if settings.shuffle_classes:
        standard, order = False, rng.permutation(order).tolist()
    names = tuple(dataset.names[c] for c in order)
    train, test = [train[c] for c in order], [test[c] for c in order]
    if shape is not None and standard:
        train = _follow_lists(dataset, shape, names, train)
    if settings.validation:
        standard = False
        names, base, train, test = _hold_out(rng, settings, names, train)
    train = [*(rows[: settings.base_shots or None] for rows in train[:base]), *train[base:]]

    for label, name in enumerate(names):
        count, least = len(train[label]), max(1, settings.base_shots) if label < base else shots
        require(count >= least, f"class {name!r} has {count} training images but needs {least}")
        require(len(test[label]), f"class {name!r} has no test images")

    return Protocol(
        names=names,
        base_classes=base,
        ways=ways,
        shots=shots,
        base=_part(train[:base], cap=settings.base_images),
        pool=_part(train[base:], cap=settings.pool, first_label=base),
        test=_part(test),
        standard=standard,
        defining=[*train[:base], *(rows[:shots] for rows in train[base:]), *test],
    )


def _check_shape(classes: int, settings: DataSettings) -> None:
    new = classes - settings.base_classes
    require(new > 0, f"config.data.base_classes must be below the data set's {classes} classes")
    fitting = ", ".join(str(ways) for ways in range(1, new + 1) if new % ways == 0)
    require(
        new % settings.ways == 0,
        f"config.data.ways={settings.ways} does not divide the {new} new classes; use {fitting}",
    )


def _by_class(dataset: Dataset, wanted: np.ndarray) -> Rows:
    rows = np.flatnonzero(wanted)
    counts = np.bincount(dataset.labels[rows], minlength=len(dataset.names))
    return np.split(rows[np.argsort(dataset.labels[rows], kind="stable")], counts.cumsum()[:-1])


def _follow_lists(
    dataset: Dataset, standard: Standard, names: tuple[str, ...], train: Rows
) -> Rows:
    """Keeps the listed images of each base class, and puts each new class's listed shots first."""
    listed = np.isin(np.arange(len(dataset.labels)), np.concatenate(standard.sessions()))
    tested = (listed & dataset.is_test).sum()
    require(not tested, f"{tested} training images of the split's lists are in the test set")
    result = []
    for label, rows in enumerate(train):
        on_list = listed[rows]
        if label < standard.base_classes:
            result.append(rows[on_list])
            continue
        require(
            on_list.sum() == standard.shots,
            f"the standard lists hold {on_list.sum()} images of class {names[label]!r}, "
            f"not {standard.shots}: the data is not in its publisher's order",
        )
        result.append(np.concatenate([rows[on_list], rows[~on_list]]))
    return result


def _hold_out(
    rng: np.random.Generator, settings: DataSettings, names: tuple[str, ...], train: Rows
) -> tuple[tuple[str, ...], int, Rows, Rows]:
    """Returns names, base size, training and test rows made of the base session alone."""
    sessions = max(1, round(settings.validation_classes * settings.base_classes / settings.ways))
    base = settings.base_classes - sessions * settings.ways
    require(base >= 2, f"validation holds out {sessions * settings.ways} classes: too few are left")
    order = rng.permutation(settings.base_classes)
    parts = [np.split(train[c], [round(settings.validation_images * len(train[c]))]) for c in order]
    return tuple(names[c] for c in order), base, [p[1] for p in parts], [p[0] for p in parts]


def _part(classes: Rows, cap: int = 0, first_label: int = 0) -> Part:
    classes = [rows[: cap or None] for rows in classes]
    labels = np.arange(len(classes), dtype=np.int32).repeat([len(rows) for rows in classes])
    return Part(np.concatenate(classes), first_label + labels)
