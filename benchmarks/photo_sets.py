"""How good the photo commands' defaults are: python -m benchmarks.photo_sets FOLDER

FOLDER has one folder per class, or `train/` and `test/` with those. docs/results.md explains the
protocols and the figures.
"""

import argparse
import hashlib
import pathlib
import warnings
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

import fscil_jax as fscil
from fscil_jax import hardware
from fscil_jax.data import folders, pictures

Alter = Callable[[Image.Image, int], Image.Image]
Set = tuple[np.ndarray, np.ndarray]  # Paths or vectors, and their labels.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--encoder")
    parser.add_argument("--int8", action=argparse.BooleanOptionalAction)
    parser.add_argument("--photos", type=int, default=15, help="Of every second class.")
    parser.add_argument("--held", type=int, default=8, help="Validation photos of each class.")
    parser.add_argument("--validation", action="store_true", help="Scores those, not the test's.")
    parser.add_argument("--moved", type=int, default=250, help="The most that go off centre.")
    parser.add_argument("--cache", type=pathlib.Path, help="A folder that keeps the vectors.")
    options = parser.parse_args()
    hardware.configure()
    (paths, labels), (test_paths, truth) = _split(options)
    lender = fscil.fit({"any": paths[0]}, options.encoder, int8=options.int8)
    is_int8 = lender.encoders["main"].module.int8

    def embed(files: np.ndarray, alter: Alter | None = None) -> np.ndarray:
        key = f"{options.encoder} {is_int8} {alter and alter.__name__} {files.tolist()}".encode()
        file = options.cache and options.cache / f"{hashlib.sha256(key).hexdigest()[:16]}.npy"
        if file and file.exists():
            return np.load(file)
        items = [alter(pictures.decode(x), i) for i, x in enumerate(files)] if alter else files
        vectors = fscil.embed(lender, items)
        if file:
            np.save(file, vectors)
        return vectors

    def fit(vectors: np.ndarray, names: np.ndarray) -> fscil.Model:
        return fscil.fit({name: vectors[names == name] for name in np.unique(names)}, lender)

    own, test, classes = embed(paths), embed(test_paths), np.unique(labels)
    model = fit(own, labels)
    print(f"{len(classes)} classes, {len(own)} photos, {len(test)} scored")
    _show("accuracy", _accuracy(model, test, truth))
    _show("logistic regression", 100 * _logistic(own, labels).score(test, truth))

    grown = fit(own[first := np.isin(labels, classes[:2])], labels[first])
    for start in range(2, len(classes), 5):
        grown = fscil.add(grown, {name: own[labels == name] for name in classes[start:][:5]})
    same = fscil.predict(grown, test, top=3) == fscil.predict(model, test, top=3)
    _show(f"grown from two classes (equal: {same})", _accuracy(grown, test, truth))

    answers = fscil.predict(model, test, reject=0.05)
    is_right = np.array([answer.top[0].label for answer in answers]) == truth
    sure = np.array([answer.probability for answer in answers])
    gaps = np.bincount(np.minimum(sure * 10, 9).astype(int), sure - is_right)
    _show("calibration error", 100 * np.abs(gaps).sum() / len(sure))
    _show("AUROC", 100 * roc_auc_score(is_right, sure))
    _show("known photos rejected", 100 * np.mean([answer.label is None for answer in answers]))
    strangers = test[np.isin(truth, classes[3::4])]
    answers = fscil.predict(fscil.remove(model, *classes[3::4]), strangers, reject=0.05)
    _show("unknown photos rejected", 100 * np.mean([answer.label is None for answer in answers]))
    _show("wrong labels found", np.mean([_found(fit, own, labels, seed) for seed in range(5)]))

    some = slice(None, None, -(-len(test) // options.moved))
    for alter in (wide, tall):
        moved = _accuracy(model, embed(test_paths[some], alter), truth[some])
        _show(
            f"lost off centre, {alter.__name__}", _accuracy(model, test[some], truth[some]) - moved
        )

    few, others = classes[1::2], np.isin(labels, classes[::2])
    crops = embed(np.repeat([paths[labels == name][0] for name in few], 5), shifted)

    def with_crops(rows: slice) -> float:
        names = np.concatenate([labels[others], few.repeat(5)[rows]])
        return _accuracy(fit(np.concatenate([own[others], crops[rows]]), names), test, truth)

    _show("one shifted crop", np.mean([with_crops(slice(i, None, 5)) for i in range(5)]))
    _show("a burst of five", with_crops(slice(None)))


def wide(image: Image.Image, number: int) -> Image.Image:
    return _at_an_edge(image, (2, 1), number)


def tall(image: Image.Image, number: int) -> Image.Image:
    return _at_an_edge(image, (1, 16 / 9), number)


def shifted(image: Image.Image, number: int) -> Image.Image:
    corner = np.random.default_rng(number).uniform(0, 0.12, 2)
    return image.crop((*corner * image.size, *(corner + 0.88) * image.size))


def _at_an_edge(image: Image.Image, shape: tuple[float, float], number: int) -> Image.Image:
    """Returns the central square of the picture, at one end of a grey canvas."""
    side = min(image.size)
    canvas = Image.new("RGB", (int(side * shape[0]), int(side * shape[1])), "grey")
    corner = tuple((length - side) * (number % 2) for length in canvas.size)
    canvas.paste(ImageOps.fit(image, (side, side)), corner)
    return canvas


def _split(options: argparse.Namespace) -> list[Set]:
    """Returns the model's photos and those to score."""
    train, test = folders.train_and_test(options.folder)
    own, scored, classes = {}, {}, folders.classes_in(train)
    for i, (name, paths) in enumerate(classes.items()):
        if test and not options.validation:
            own[name] = paths if 2 * i < len(classes) else paths[:5]
        elif test:  # Neighbouring files are alike, so these come from a class's two ends.
            own[name] = paths[: 5 if i % 2 else min(options.photos, len(paths) // 2)]
            scored[name] = paths[max(len(own[name]), len(paths) // 2) :][-options.held :]
        else:
            paths = np.random.default_rng(i).permutation(paths).tolist()
            own[name], rest = (
                paths[: options.photos // (3 if i % 2 else 1)],
                paths[options.photos :],
            )
            held = options.held
            scored[name] = rest[:held] if options.validation else rest[held : 3 * held]
    return [
        (np.concatenate([*part.values()]), np.repeat([*part], [*map(len, part.values())]))
        for part in (own, scored or folders.classes_in(test))
    ]


def _logistic(vectors: np.ndarray, labels: np.ndarray) -> GridSearchCV:
    """Returns the best of eight settings, by five folds of the model's own photos."""
    grid = {"C": [1, 10, 100, 1000], "class_weight": [None, "balanced"]}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        search = GridSearchCV(LogisticRegression(max_iter=500), grid, scoring="balanced_accuracy")
        return search.fit(vectors, labels)


def _found(
    fit: Callable[..., fscil.Model], own: np.ndarray, labels: np.ndarray, seed: int
) -> float:
    """Returns the per cent of planted wrong labels that `audit` ranks in the top tenth."""
    rng, labels, classes = np.random.default_rng(seed), labels.copy(), np.unique(labels)
    planted = rng.choice(len(labels), round(len(labels) / 20), replace=False)
    labels[planted] = [rng.choice(classes[classes != label]) for label in labels[planted]]
    model = fit(own, labels)
    suspects = fscil.audit(model).suspects[: len(labels) // 10]
    top = {model.album.photos[suspect.key].vector.tobytes() for suspect in suspects}
    return 100 * np.mean([own[i].tobytes() in top for i in planted])


def _accuracy(model: fscil.Model, vectors: np.ndarray, truth: np.ndarray) -> float:
    return 100 * np.mean(np.array([a.label for a in fscil.predict(model, vectors)]) == truth)


def _show(name: str, value: float) -> None:
    print(f"{name:40}{value:6.1f}", flush=True)


if __name__ == "__main__":
    main()
