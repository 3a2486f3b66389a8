"""Sessions give what a plain loop over `add` and `score` gives, for any method."""

import dataclasses
import functools
import pathlib
import runpy

import chex
import jax
import numpy as np
import own_methods
import pytest

import fscil_jax as fscil
from fscil_jax import sessions
from fscil_jax.methods import KINDS, FeCAM, Prototype, RanPAC, Teen, table
from fscil_jax.methods.generative import Generative
from fscil_jax.methods.method import Method
from fscil_jax.storage import containers

KEY = jax.random.key(0)
RNG = np.random.default_rng(1)
FEATURES = sessions.Features(
    *RNG.normal(size=(2, 200, 8)).astype(np.float32), test_labels=np.arange(200) % 10
)
DRAWS = RNG.integers(200, size=(5, 2, 2, 3))
SHIPPED = [
    kind(depth=2, steps=20, episodes=2) if issubclass(kind, Generative) else kind()
    for kind in KINDS.values()
    if kind.__module__.startswith("fscil_jax") and kind is not RanPAC
] + [RanPAC(width=32)]
CENTRES = RNG.normal(size=(6, 16))


def name(method):
    return type(method).__name__


def viewed(method, features):
    return jax.tree.map(lambda view: features, method.views)


def inputs(method, base):
    pool, test, labels = FEATURES
    state = method.fit(KEY, base._replace(features=viewed(method, base.features)))
    return state, sessions.Features(viewed(method, pool), viewed(method, test), labels)


def plain_loop(method, state, shots):
    state, labels, accuracies = table.grow(state, 10), FEATURES.test_labels, []
    for session, seen in enumerate((6, 8, 10)):
        if session:
            new = viewed(method, FEATURES.pool[shots[session - 1].ravel()])
            summary = method.summarise(state, new, np.arange(2).repeat(3), 2)
            state = method.add(state, np.arange(seen - 2, seen), summary)
        scores = method.score(state, viewed(method, FEATURES.test))
        accuracies.append(100 * np.mean((scores[:, :seen].argmax(-1) == labels)[labels < seen]))
    return state, accuracies


@pytest.mark.parametrize("method", SHIPPED + own_methods.ALL, ids=name)
def test_draws_equal_a_plain_loop_and_only_fixed_queries_are_computed_once(method, base):
    state, features = inputs(method, base)
    last, actual = jax.jit(functools.partial(sessions.run_draws, method))(
        state, features, DRAWS[:2]
    )
    states, expected = zip(*(plain_loop(method, state, shots) for shots in DRAWS[:2]), strict=True)
    np.testing.assert_allclose(actual.accuracy, expected, atol=1e-3)
    chex.assert_trees_all_close(*map(containers.to_plain, (last, states[0])), atol=1e-4)
    arguments = table.grow(state, 10), features, np.array([6, 7]), DRAWS[0, 0]
    is_heavy = isinstance(method, FeCAM | RanPAC | own_methods.Ridge)
    is_light = method in [*SHIPPED, own_methods.Fading()] and not is_heavy
    assert sessions.shortcuts(method, *arguments) == (is_light or is_heavy, is_light)


def test_an_edit_of_the_default_score_reaches_the_sessions(base, monkeypatch):
    monkeypatch.setattr(Method, "score", own_methods.Distance.score)
    state = Prototype().fit(KEY, base)
    actual = sessions.run_sessions(Prototype(), state, FEATURES, DRAWS[0])[1].accuracy
    np.testing.assert_allclose(actual, plain_loop(Prototype(), state, DRAWS[0])[1], atol=1e-3)


@pytest.mark.parametrize("at_once", [1, 2, 5])
def test_draws_equal_a_loop_whatever_the_chunk(base, monkeypatch, at_once):
    monkeypatch.setattr(sessions, "_VALUES_AT_ONCE", at_once * 10 * (1 + 3 * 8))
    state = Teen().fit(KEY, base)
    first, accuracies = sessions.run_draws(Teen(), state, FEATURES, DRAWS)
    states, expected = zip(*(plain_loop(Teen(), state, shots) for shots in DRAWS), strict=True)
    np.testing.assert_allclose(accuracies.accuracy, expected, atol=1e-3)
    chex.assert_trees_all_close(first, states[0], atol=1e-6)


@pytest.mark.parametrize("parent", [Prototype, own_methods.Distance])
def test_tracing_does_not_grow_with_sessions_or_draws(base, parent):
    class Counting(parent):
        def generate(self, state, session):
            traces.append(session)
            return super().generate(state, session)

    traces, shots = [], np.zeros((9, 7, 2, 3), int)
    jax.eval_shape(lambda: sessions.run_draws(Counting(), parent().fit(KEY, base), FEATURES, shots))
    assert len(traces) == 2  # One to choose a path, and one on it.


def classes(labels, count):
    noise = 0.1 * np.random.default_rng(count).normal(size=(count, 16))
    return {f"c{label}": CENTRES[label] + noise for label in labels}


@pytest.mark.parametrize("method", own_methods.ALL, ids=name)
def test_a_model_of_any_method_is_saved_and_goes_on_learning(method, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "own", type(method))
    model = fscil.add(fscil.fit(classes(range(4), 5), method=method), classes([4], 3))
    fscil.save(model, tmp_path / "model")
    loaded = fscil.load(tmp_path / "model")
    assert jax.tree.structure(loaded.state) == jax.tree.structure(model.state)
    kept, loaded = (fscil.remove(fscil.add(m, classes([5], 3)), "c1") for m in (model, loaded))
    for a, b in zip(*(fscil.predict(m, CENTRES, top=9) for m in (kept, loaded)), strict=True):
        assert dict(a.top) == pytest.approx(dict(b.top), abs=1e-4)
        assert sorted(dict(a.top)) == ["c0", "c2", "c3", "c4", "c5"]
    assert fscil.evaluate(loaded, classes([0, 5], 2)).accuracy == 100
    assert fscil.explain(loaded, "c5").related
    fscil.export(loaded, tmp_path / "model.jax")
    monkeypatch.delitem(KINDS, "own")
    with pytest.raises(fscil.UserError, match="'own', is not in KINDS"):
        fscil.load(tmp_path / "model")


def test_an_add_of_ones_own_gets_no_padding():
    model = fscil.fit(classes(range(4), 5), method=own_methods.Rehearsing())
    model = fscil.add(model, classes([0], 5) | classes([4], 3))
    assert model.state.shared["memory"].labels.tolist() == [4, 4, 4]


def test_a_named_tuple_from_an_experiments_file_comes_back_as_itself():
    scope = runpy.run_path(str(pathlib.Path(own_methods.__file__)))
    plain = containers.to_plain({"memory": scope["Memory"](1, (2, 3))})
    assert type(containers.from_plain(plain, scope)["memory"]) is scope["Memory"]
    assert containers.from_plain(plain, {})["memory"].labels == (2, 3)


def test_empty_arrays_numpy_numbers_and_other_keys_are_saved(tmp_path):
    shared = {"none": np.zeros((0, 3), np.int32), "by": {np.int64(2): 1.0}}
    model = fscil.fit(classes(range(2), 2), method="prototype")
    state = model.state._replace(shared=shared | {"key": jax.random.key(3, impl="rbg")})
    fscil.save(model._replace(state=state), tmp_path)
    loaded = fscil.load(tmp_path).state.shared
    assert loaded.pop("key") == state.shared["key"]
    assert (loaded["none"].shape, loaded["none"].dtype, loaded["by"]) == ((0, 3), "int32", {2: 1})


def test_a_state_that_cannot_be_saved_or_used_is_named(tmp_path):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Box:
        value: jax.Array

    model = fscil.fit(classes(range(2), 2))
    with pytest.raises(fscil.UserError, match="with a Box in it"):
        fscil.save(model._replace(state=model.state._replace(shared={"a": Box(1)})), tmp_path)
    assert not list(tmp_path.iterdir())

    class Misplaced(Prototype):
        def fit(self, key, base, train):
            return table.State({}, base.statistics() | {"gram": np.eye(16)}, base.means())

    with pytest.raises(fscil.UserError, match="belongs in shared"):
        fscil.fit(classes(range(2), 2), method=Misplaced())
