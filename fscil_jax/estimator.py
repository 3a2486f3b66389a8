"""The photo model as a scikit-learn classifier of feature vectors."""

import warnings
import zlib
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from fscil_jax import hardware
from fscil_jax.album import fitting
from fscil_jax.api import albums, learning

_GUESSED_SHARPNESS = 10.0


class Classifier(ClassifierMixin, BaseEstimator):
    """Learns classes from a few rows each. Any sequence of `partial_fit`s equals one `fit`.

    `method` is "calibrated" or "prototype". Rows are compared by angle, which suits the features
    of a network and not a table of measurements.
    """

    classes_: np.ndarray

    def __init__(self, method: str = "calibrated") -> None:
        self.method = method

    def fit(self, X: Any, y: Any) -> Self:
        """Learns from these rows alone."""
        return self._learn(X, y, None, is_first=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learns from more rows. New labels may come at any time, so `classes` is optional."""
        return self._learn(X, y, classes, is_first=not hasattr(self, "model_"))

    def predict(self, X: Any) -> np.ndarray:
        """Returns each row's best class."""
        best = self._scores(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns a probability for each of `classes_`. It warns if it cannot calibrate them."""
        scores, confidence = self._scores(X), self.model_.confidence
        if confidence is None:
            warnings.warn(f"these probabilities are not calibrated: {albums.TOO_FEW}", stacklevel=2)
        return softmax(scores * (confidence.sharpness if confidence else _GUESSED_SHARPNESS), 1)

    def _learn(self, X: Any, y: Any, classes: Any, is_first: bool) -> Self:
        X, y = validate_data(self, X, y, reset=is_first, dtype=np.float32)
        check_classification_targets(y)
        known = [y, *([] if classes is None else [classes]), *([] if is_first else [self.classes_])]
        labels = unique_labels(*known)
        given = {_name(label): list(X[y == label]) for label in unique_labels(y)}
        if is_first:
            self.model_ = learning.fit(given, method=self.method, keep="vectors")
        else:
            self.model_ = learning.add(self.model_, given)
        self.classes_ = labels
        return self

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X, model = validate_data(self, X, reset=False, dtype=np.float32), self.model_
        with hardware.exact_products():
            found = fitting.scores(model.method, model.state, X)[:, : len(model.names)]
        rows = {name: row for row, name in enumerate(model.names)}
        columns = [rows.get(_name(label), -1) for label in self.classes_]
        return np.pad(found, [(0, 0), (0, 1)], constant_values=-np.inf)[:, columns].astype(float)


def _name(label: Any) -> str:
    """Returns a class name that equal labels share, and that no other label's resembles."""
    if isinstance(label, str):
        return f"{label} ({zlib.crc32(label.encode()):08x})"
    return str(int(label))
