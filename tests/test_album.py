"""A model that keeps vectors is a function of its labelled photos."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies
from sklearn.metrics import roc_auc_score

import fscil_jax as fscil
from fscil_jax.album import bursts
from fscil_jax.methods import Calibrated

RNG = np.random.default_rng(0)
CENTRES = RNG.normal(size=(12, 16))
POOL = (CENTRES[np.arange(40) % 4] + RNG.normal(size=(40, 16))).astype(np.float32)


def sample(count, seed, noise=1.0):
    """Returns `count` vectors of each class, in order of class."""
    rows = np.random.default_rng(seed).normal(size=(12, count, 16))
    return {f"c{i:02}": CENTRES[i] + noise * rows[i] for i in range(12)}


def of_pool(labels):
    return {name: [POOL[i] for i in labels if labels[i] == name] for name in {*labels.values()}}


def answers(model):
    return fscil.predict(model, CENTRES, top=99)


@pytest.fixture(scope="module")
def model():
    return fscil.fit(sample(20, seed=1))


NAMES = strategies.sampled_from("abcd")
SOME = strategies.lists(strategies.integers(0, 39), min_size=1, max_size=9)
STEPS = strategies.one_of(
    strategies.tuples(strategies.just("add"), NAMES, SOME),
    strategies.tuples(strategies.just("forget"), NAMES, SOME),
    strategies.tuples(strategies.sampled_from(["rename", "remove", "undo"]), NAMES, NAMES),
)


@hypothesis.given(strategies.lists(STEPS, min_size=3, max_size=10))
def test_any_history_equals_one_fit(steps):
    states = [{i: "abz"[i % 3] for i in range(24)}]
    model = fscil.fit(of_pool(states[0]))
    for kind, name, other in steps:
        now = states[-1]
        if kind == "undo":
            if states[1:]:
                model, states = fscil.undo(model), states[:-1]
            continue
        if kind == "add":
            new = now | dict.fromkeys(other, name)
        elif kind == "rename":
            new = {i: other if c == name else c for i, c in now.items()}
        else:
            gone = other if kind == "forget" else [i for i in now if now[i] == name]
            new = {i: c for i, c in now.items() if i not in gone}
        if new == now or not new:
            continue
        if kind == "add":
            model = fscil.add(model, {name: list(POOL[other])})
        elif kind == "forget":
            model = fscil.forget(model, [POOL[i] for i in other if i in now])
        elif kind == "rename":
            model = fscil.rename(model, name, other, merge=other in model.classes)
        else:
            model = fscil.remove(model, name)
        states.append(new)
    assert answers(model) == answers(fscil.fit(of_pool(states[-1])))


def test_without_bursts_it_is_the_methods_own_fit():
    given, method = sample(5, seed=2), Calibrated()
    kept, plain = (answers(fscil.fit(given, method=method, keep=k)) for k in ("vectors", "sums"))
    assert [dict(a.top) for a in kept] == [pytest.approx(dict(a.top), abs=1e-4) for a in plain]


def test_a_new_name_changes_no_probability(model):
    before, after = answers(model), answers(fscil.rename(model, "c03", "zebra"))
    assert after[3].label == "zebra"
    assert [a.probability for a in after] == pytest.approx([a.probability for a in before], 1e-4)


def test_a_photo_under_two_classes_is_named_and_left_out(model, caplog):
    changed = fscil.add(model, {"x": POOL[:2], "y": POOL[1:3], "z": POOL[1]})
    assert "image 1 = image 2 = image 4 ('x' and 'y' and 'z')" in caplog.text
    assert answers(changed) == answers(fscil.add(model, {"x": POOL[0], "y": POOL[2]}))


def test_an_empty_path_forgets_nothing(model):
    with pytest.raises(fscil.UserError, match="a path is empty"):
        fscil.forget(model, "")


def test_ten_changes_can_be_undone(model):
    changed = model
    for number in range(11):
        changed = fscil.rename(changed, changed.classes[0], f"z{number}")
    for _ in range(10):
        changed = fscil.undo(changed)
    assert changed.classes == (*model.classes[1:], "z0")
    with pytest.raises(fscil.UserError, match="no change to undo"):
        fscil.undo(changed)


def test_a_burst_counts_as_one_photo():
    given, jitter = sample(10, seed=3), 0.03 * np.random.default_rng(0).normal(size=(8, 16))
    photo = given["c00"][0]
    one, burst = (fscil.fit(given | {"c00": x}) for x in (photo, photo + jitter))
    test = sample(50, seed=4)["c00"]
    own = [np.mean([dict(a.top)["c00"] for a in fscil.predict(m, test, 99)]) for m in (one, burst)]
    assert own[1] == pytest.approx(own[0], rel=0.03)
    audit = fscil.audit(burst)
    assert audit.duplicates == (("c00", (None,) * 8),)
    assert audit.classes[0] == ("c00", 8, 1, None, None, True)


@pytest.mark.parametrize(("is_pretrained", "count"), [(True, 12), (False, 120)])
def test_only_a_pretrained_networks_tight_class_is_one_burst(is_pretrained, count):
    vectors = np.concatenate([*sample(10, seed=5, noise=0.1).values()])
    assert len({*bursts.firsts(vectors, np.arange(12).repeat(10), is_pretrained)}) == count


def test_copies_do_not_raise_the_confidence():
    given = sample(6, seed=6, noise=1.5)
    copied = {name: np.concatenate([x, x + 0.01, x - 0.01]) for name, x in given.items()}
    copied = {name: np.concatenate([x, sample(6, 7, 1.5)[name]]) for name, x in copied.items()}
    assert len(fscil.fit(copied).confidence.levels) == 12 * 12


def test_probabilities_are_calibrated_and_reject_costs_its_share():
    model, test = fscil.fit(sample(40, seed=8, noise=1.5)), sample(300, seed=9, noise=1.5)
    found = fscil.predict(model, test.values(), reject=0.1)
    is_right = np.array([a.top[0].label for a in found]) == np.repeat([*test], 300)
    sure = np.array([a.probability for a in found])
    assert 0.6 < is_right.mean() < 0.9
    assert np.abs(np.bincount((sure * 10).astype(int), sure - is_right)).sum() < 0.05 * len(sure)
    assert roc_auc_score(is_right, sure) > 0.75
    assert np.mean([a.label is None for a in found]) == pytest.approx(0.1, abs=0.04)
    with pytest.raises(fscil.UserError, match="480 held-out photos are too few"):
        fscil.predict(model, CENTRES, reject=0.001)


@pytest.mark.parametrize(
    ("sizes", "has"), [([10, 10], 1), ([10, 9], 0), ([30], 0), ([30, 1, 1], 0)]
)
def test_few_photos_give_no_probability_and_none_give_certainty(sizes, has):
    given = {name: x[:n] for (name, x), n in zip(sample(30, 1, 0.3).items(), sizes, strict=False)}
    (answer,) = fscil.predict(fscil.fit(given), given["c00"][0])
    assert 0.9 < answer.probability < 0.99 if has else answer.probability is None


def test_audit_ranks_planted_labels_first_and_names_confused_classes():
    given = sample(20, seed=10, noise=0.3)
    planted = {f"c{i:02}": sample(1, seed=11, noise=0.3)[f"c{i + 1:02}"] for i in range(6)}
    audit = fscil.audit(fscil.add(fscil.fit(given), planted))
    assert {s[1:3] for s in audit.suspects} == {(f"c{i:02}", f"c{i + 1:02}") for i in range(6)}
    audit = fscil.audit(fscil.fit(given | {"twin": sample(20, seed=12, noise=0.3)["c00"]}))
    assert {c.label: c.confused_with for c in audit.classes if c.confused_with} == {
        "c00": "twin",
        "twin": "c00",
    }


def test_saving_writes_no_vector_twice_and_keeps_none_that_is_not_needed(model, tmp_path):
    def stored():
        return {f: (f.stat().st_ino, len(np.load(f))) for f in (tmp_path / "vectors").iterdir()}

    fscil.save(model, tmp_path)
    removed = fscil.update(tmp_path, lambda m: fscil.remove(m, "c00", "c01"))
    assert answers(fscil.load(tmp_path)) == answers(removed)
    assert answers(fscil.undo(fscil.load(tmp_path))) == answers(model)
    for number in range(10):
        before = stored()
        fscil.update(tmp_path, lambda m, i=number: fscil.add(m, {"x": POOL[i]}))
        assert [rows for _, rows in {*stored().values()} - {*before.values()}] == [1]
    assert sum(rows for _, rows in stored().values()) == 200 + 10
    fscil.update(tmp_path, lambda m: fscil.purge(fscil.forget(m, POOL[:4])))
    assert sum(rows for _, rows in stored().values()) == 200 + 6

    (file := min(stored())).write_bytes(file.read_bytes()[:-30])
    with pytest.raises(fscil.UserError, match=r"\.npy is damaged"):
        fscil.load(tmp_path)
