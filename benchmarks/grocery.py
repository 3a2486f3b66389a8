"""Accuracy of the photo defaults, and what a threshold does: python -m benchmarks.grocery FOLDER

FOLDER has the Grocery Store Dataset as train/<class>/ and test/<class>/.
"""

import pathlib
import sys

import numpy as np

import fscil_jax as fscil
from fscil_jax.data import folders

BASE, WAYS, SHOTS, UNKNOWN = 41, 5, 5, 20


def main(folder: pathlib.Path) -> None:
    train, test = (folders.classes_in(folder / part) for part in ("train", "test"))
    names = list(train)
    model = fscil.fit({name: train[name] for name in names[:BASE]})
    for start in range(BASE, len(names), WAYS):
        model = fscil.add(model, {name: train[name][:SHOTS] for name in names[start:][:WAYS]})
    truth = np.repeat(list(test), [len(paths) for paths in test.values()])
    vectors = fscil.embed(model, test.values())
    result = fscil.evaluate(model, {name: vectors[truth == name] for name in test})
    print(f"{result.accuracy:.1f}% of {result.images} test photos")

    answers = fscil.predict(fscil.remove(model, *names[-UNKNOWN:]), vectors)
    scores, is_known = np.array([a.score for a in answers]), np.isin(truth, names[:-UNKNOWN])
    is_right = np.array([a.label for a in answers]) == truth
    print("threshold, known photos named, of those correct, unknown photos rejected")
    for threshold in (0.0, 0.3, 0.4, 0.5, 0.6):
        named = scores >= threshold
        shares = named[is_known], is_right[named & is_known], ~named[~is_known]
        print(threshold, *(f"{100 * share.mean():.1f}" for share in shares), sep=", ")


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
