import hypothesis
import jax
import numpy as np
import pytest
import reference
from hypothesis import strategies

from fscil_jax.methods import Calibrated, Prototype, calibrated, table
from fscil_jax.methods.method import Base

KEY = jax.random.key(0)


def world(seed, classes=40, width=64):
    """Returns a sampler of classes that share a few directions of strong noise."""
    rng = np.random.default_rng(seed)
    centres, deviations = rng.normal(size=(classes, width)), np.where(np.arange(width) < 6, 6, 1.5)

    def sample(labels):
        noise = deviations * rng.normal(size=(len(labels), width))
        return (2 + centres[labels] + noise).astype(np.float32)

    return sample


def accuracies(method, sample, base_classes, base_images, shots):
    labels = np.arange(base_classes).repeat(base_images)
    state = method.fit(KEY, Base(sample(labels), labels, base_classes, 5, 5))
    classes, new = base_classes + len(shots), np.arange(len(shots)).repeat(shots)
    statistics = method.summarise(state, sample(base_classes + new), new, len(shots))
    state = method.add(table.grow(state, classes), np.arange(base_classes, classes), statistics)
    test = np.arange(classes).repeat(100)
    correct = np.argmax(method.score(state, sample(test)), -1) == test
    return correct.mean(), correct[test < base_classes].mean(), correct[test >= base_classes].mean()


@hypothesis.given(strategies.integers(0, 2**32), strategies.integers(2, 9))
def test_coherence_is_the_mean_cosine_of_distinct_images(seed, count):
    rows = reference.unit(np.random.default_rng(seed).normal(size=(count, 5)) + 3)
    statistics = {"count": np.array([count]), "total": rows.sum(0)[None]}
    expected = (rows @ rows.T)[~np.eye(count, dtype=bool)].mean()
    assert calibrated.coherence(statistics)[0] == pytest.approx(expected, abs=1e-5)


def labelled(classes):
    """Returns the features and labels of a list that has one array per class."""
    return np.concatenate(classes), np.arange(len(classes)).repeat([len(x) for x in classes])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"whitening": 0.0, "favour_new": 0.0, "analogy": 0.0},
        {"whitening": 0.99, "favour_new": 1.25, "prior": 0.1, "analogy": 0.9},
        {"whitening": 0.4, "favour_new": 2.5, "prior": 6.0, "analogy": 0.6},
    ],
    ids=["defaults", "centring alone", "a weak prior", "a strong prior"],
)
def test_scores_follow_the_documented_formulas(changes):
    sample = world(3, classes=9, width=16)
    base = [sample(np.full(count, label)) for label, count in enumerate([12, 7, 1, 20, 3])]
    new = [sample(np.full(count, 5 + label)) for label, count in enumerate([1, 2, 5, 9])]
    # Two classes reach the floors at zero: one's shots disagree, and one opposes every base class.
    z = reference.whitener(base, 0.8)
    directions = np.array([reference.unit(z(images).mean(0)) for images in base])
    candidates = np.random.default_rng(0).normal(size=(2000, 16)).astype(np.float32)
    opposed = candidates[(z(candidates) @ directions.T).max(1).argmin()]
    new += [np.stack([base[2][0], -base[2][0]]), opposed[None]]
    queries = sample(np.arange(9).repeat(2))

    method = Calibrated(**changes)

    @jax.jit
    def scores(base_images, new_images):
        state = method.fit(KEY, Base(*base_images, len(base), 5, 5))
        statistics = method.summarise(state, *new_images, len(new))
        rows = len(base) + np.arange(len(new))
        state = method.add(table.grow(state, len(base + new)), rows, statistics)
        return method.score(state, queries)

    settings = {"whitening": 0.8, "favour_new": 1.0, "prior": 1.5, "analogy": 0.3} | changes
    expected = reference.calibrated_scores(base, new, queries, **settings)
    np.testing.assert_allclose(scores(labelled(base), labelled(new)), expected, 1e-5, 1e-5)


def test_scores_estimate_the_cosine_with_the_true_mean_whatever_the_shots():
    method, sample = Calibrated(analogy=0.0), world(0)
    labels = np.arange(20).repeat(100)
    state = table.grow(method.fit(KEY, Base(sample(labels), labels, 20, 5, 5)), 40)
    test = np.arange(20, 40).repeat(50)

    def own_score(shots):
        new = np.arange(20).repeat(shots)
        added = method.add(
            state, np.arange(20, 40), method.summarise(state, sample(20 + new), new, 20)
        )
        return np.asarray(method.score(added, sample(test)))[np.arange(len(test)), test].mean()

    many = own_score(200)
    assert [own_score(1), own_score(5)] == pytest.approx([many, many], rel=0.08)


@pytest.mark.parametrize(
    ("base_classes", "base_images", "shots"),
    [(20, 100, [5] * 20), (20, 100, [1] * 20), (20, 100, [1, 2, 5, 30] * 5), (3, 5, [5] * 20)],
    ids=["five shots", "one shot", "unequal shots", "a tiny base"],
)
def test_it_is_no_worse_than_class_means(base_classes, base_images, shots):
    ours, plain = (
        accuracies(method, world(1), base_classes, base_images, shots)[0]
        for method in (Calibrated(), Prototype())
    )
    assert ours > plain + (0.05 if base_images > 5 else 0)


def test_one_setting_trades_base_for_novel_accuracy():
    methods = [Calibrated(favour_new=value) for value in (0.0, 1.0, 2.0)]
    _, base, novel = np.array([accuracies(m, world(2), 20, 100, [2] * 20) for m in methods]).T
    assert base[0] > base[1] > base[2]
    assert novel[0] < novel[1] < novel[2]


@pytest.mark.parametrize("classes", [1, 2])
def test_single_and_identical_images_give_finite_scores(classes):
    features, method = np.eye(4, dtype=np.float32) + 0.1, Calibrated()
    state = method.fit(KEY, Base(features[:classes], np.arange(classes), classes, 5, 5))
    labels = np.arange(4 - classes).repeat(3)
    statistics = method.summarise(state, features[classes + labels], labels, 4 - classes)
    state = method.add(table.grow(state, 4), np.arange(classes, 4), statistics)
    scores = np.asarray(method.score(state, features))
    assert np.isfinite(scores).all()
    assert scores.argmax(-1).tolist() == [0, 1, 2, 3]
