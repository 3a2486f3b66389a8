"""FeCAM and RanPAC against their papers' formulas in NumPy, with whole matrices."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fscil_jax as fscil
from fscil_jax.methods import FeCAM, RanPAC, precision, table
from fscil_jax.methods.method import Base

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
# Base classes with more and with fewer images than features, then two sessions of two.
COUNTS = [20, 5, 1, 3, 3, 3, 3]
CLASSES = [(RNG.normal(size=8) + RNG.normal(size=(n, 8))).astype(np.float32) for n in COUNTS]
TEST = RNG.normal(size=(30, 8)).astype(np.float32)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def labelled(classes):
    return np.concatenate(classes), np.arange(len(classes)).repeat([len(x) for x in classes])


def added(method, state, rows, classes):
    summary = method.summarise(state, *labelled(classes), len(classes))
    return method.add(state, np.array(rows), summary)


def after_sessions(method):
    state = table.grow(method.fit(KEY, Base(*labelled(CLASSES[:3]), 3, 2, 3)), 8)
    return added(method, added(method, state, [3, 4], CLASSES[3:5]), [5, 6], CLASSES[5:])


def whole_precision(images, shrinkage, off_diagonal):
    identity = np.eye(images.shape[1])
    if len(images) == 1:
        return identity
    covariance = np.cov(images.astype(np.float64).T)
    v1, v2 = covariance.diagonal().mean(), covariance[identity == 0].mean()
    shrunk = covariance + shrinkage * (v1 * identity + off_diagonal * v2 * (1 - identity))
    deviations = np.sqrt(shrunk.diagonal())
    return np.linalg.inv(shrunk / np.outer(deviations, deviations))


def mahalanobis(method, of_mean, of_covariance):
    def tukey(x):
        return np.sign(x) * np.abs(x) ** method.power

    inverse = whole_precision(tukey(of_covariance), method.shrinkage, method.off_diagonal)
    differences = unit(tukey(TEST)) - unit(tukey(of_mean).mean(0))
    return np.einsum("nd,de,ne->n", differences, inverse, differences)


@given(st.integers(0, 2**31), st.integers(1, 9), st.floats(0.1, 1000), st.floats(0, 1))
def test_a_factored_precision_is_the_inverse_of_the_shrunk_correlations(seed, count, gamma, off):
    images = np.random.default_rng(seed).normal(size=(count, 6)) + np.arange(count)[:, None]
    residuals = np.pad(images - images.mean(0), [(0, 9 - count), (0, 0)]).astype(np.float32)
    found = precision.of_class(residuals, 6, gamma, off)
    matrix = np.stack([precision.times(found, row) for row in np.eye(6, dtype=np.float32)])
    expected = whole_precision(images, gamma, off)
    np.testing.assert_allclose(matrix, expected, atol=2e-3 * np.abs(expected).max())


@pytest.mark.parametrize("method", [FeCAM(), FeCAM(shrinkage=0.5, off_diagonal=0.5, power=0.5)])
def test_fecam_scores_by_mahalanobis_distance_and_refining_moves_only_the_mean(method):
    state = after_sessions(method)
    expected = np.stack([mahalanobis(method, x, x) for x in CLASSES], 1)
    np.testing.assert_allclose(-method.score(state, TEST)[:, :7], expected, rtol=2e-3)
    assert np.isneginf(method.score(state, TEST)[:, 7]).all()

    more = [TEST[:2], TEST[2:6]]
    for row, images in zip((0, 4), more, strict=True):
        expected[:, row] = mahalanobis(method, np.vstack([CLASSES[row], images]), CLASSES[row])
    refined = added(method, state, [0, 4], more)
    np.testing.assert_allclose(-method.score(refined, TEST)[:, :7], expected, rtol=2e-3)


@pytest.mark.parametrize("balance", [0.0, 1.0])
def test_ranpacs_sessions_equal_one_ridge_regression_on_all_images(balance):
    method = RanPAC(width=40, ridge=0.1, balance=balance)
    state = after_sessions(method)
    projection = np.asarray(state.shared["projection"], np.float64)
    features, labels = labelled(CLASSES)
    hidden, weights = np.maximum(features @ projection, 0), np.array(COUNTS)[labels] ** -balance
    ridge = 0.1 * ((weights[:, None] * hidden**2)[labels < 3]).sum(0).mean()
    weighted = hidden.T * weights
    solved = np.linalg.solve(weighted @ hidden + ridge * np.eye(40), weighted @ np.eye(7)[labels])
    expected = np.maximum(TEST @ projection, 0) @ solved
    np.testing.assert_allclose(method.score(state, TEST)[:, :7], expected, atol=1e-3)


@pytest.mark.parametrize("method", [FeCAM(), RanPAC(width=64)], ids=["fecam", "ranpac"])
def test_a_model_of_either_is_saved_and_grows_and_only_fecam_forgets(method, tmp_path):
    centres = 3 * np.eye(8)[:4]
    images = {f"c{i}": x + 0.2 * RNG.normal(size=(9, 8)) for i, x in enumerate(centres)}
    fscil.save(fscil.fit({name: images[name] for name in ("c0", "c1")}, method=method), tmp_path)
    model = fscil.add(fscil.load(tmp_path), {name: images[name] for name in ("c2", "c3")})
    assert [answer.label for answer in fscil.predict(model, centres)] == list(images)
    if isinstance(method, RanPAC):
        with pytest.raises(fscil.UserError, match="RanPAC cannot remove a class"):
            fscil.remove(model, "c0")
    else:
        assert fscil.predict(fscil.remove(model, "c0"), centres)[0].label != "c0"
