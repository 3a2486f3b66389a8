import functools

import jax
import numpy as np
import pytest
import reference

from fscil_jax.methods import BiAG, LiteralBiAG
from fscil_jax.training import episodes

KEY = jax.random.key(0)


def test_equation_4_pairs_each_class_with_itself_only():
    generated, true = np.array([[2.0, 0], [0, 3]]), np.array([[1.0, 1], [0, -5]])
    assert episodes.analogical_loss(generated, true) == pytest.approx(1 - (0.5**0.5 - 1) / 2)


@pytest.mark.parametrize(("classes", "ways", "expected"), [(6, 2, 2), (3, 5, 2)])
def test_a_split_divides_the_classes(classes, ways, expected):
    splits = jax.vmap(lambda key: episodes.pseudo_split(key, classes, ways))
    new, is_old = map(np.asarray, splits(jax.random.split(KEY, 50)))
    assert new.shape == (50, expected)
    assert set(new.ravel()) == set(range(classes))
    for chosen, mask in zip(new, is_old, strict=True):
        assert sorted(chosen) == list(np.flatnonzero(~mask))


def test_samples_cover_their_own_class_only():
    labels = np.array([2, 0, 1, 2, 2, 0])
    images = episodes.by_class(np.arange(6.0)[:, None], labels, 3)
    drawn = np.asarray(episodes.sample(KEY, images, np.array([2, 1, 0]), 100))
    assert [set(row.ravel()) for row in drawn] == [{0, 3, 4}, {2}, {1, 5}]


@pytest.mark.parametrize(
    ("method", "shape"), [(BiAG(depth=2), (2, 3)), (LiteralBiAG(depth=2), (2,))]
)
def test_vmapped_episodes_equal_a_loop(base, method, shape):
    task = method.task(KEY, base)
    params = reference.randomised(jax.eval_shape(task.init).variables["params"])
    loss = functools.partial(method.episode_loss, *shape)
    shared, keys = episodes.step_keys(KEY, 0, 3)
    one = jax.jit(jax.value_and_grad(loss))
    loop = jax.tree.map(
        lambda *x: np.mean(x, 0), *(one(params, task.data, shared, k) for k in keys)
    )
    together = jax.value_and_grad(lambda p: episodes.mean_loss(loss, p, task.data, shared, keys))
    for a, b in zip(*map(jax.tree.leaves, (jax.jit(together)(params), loop)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4, rtol=1e-3)


def test_the_modified_loss_equals_numpy(base):
    method = BiAG(depth=2, queries=3, sharpness=5.0)
    task = method.task(KEY, base)
    params = reference.randomised(jax.eval_shape(task.init).variables["params"])
    means, images = np.asarray(task.data[0]), task.data[1]
    shared, own = jax.random.split(KEY)
    split_key, shots_key = jax.random.split(own)
    new, old = map(np.asarray, episodes.pseudo_split(split_key, 6, 2))
    shots = np.asarray(episodes.sample(shots_key, images, new, 3))
    queries = np.asarray(episodes.sample(shared, images, np.arange(6), 3))

    cosines = reference.unit(base.features) @ means.T
    lead = cosines[np.arange(60), base.labels].mean() - cosines.mean()
    weights = means.copy()
    weights[new] = reference.correcting_generator(params, shots.mean(1), means[old], means[old], 2)
    cosines = [reference.unit(weights[c]) @ means[c] for c in new]
    surprises = [
        -np.log(reference.softmax(5 / lead * weights @ reference.unit(query))[c])
        for c in range(6)
        for query in queries[c]
    ]
    actual = method.episode_loss(2, 3, params, task.data, shared, own)
    assert actual == pytest.approx(1 - np.mean(cosines) + np.mean(surprises), rel=1e-4)


def test_the_literal_loss_equals_numpy(base):
    method = LiteralBiAG(depth=2)
    task = method.task(KEY, base)
    params = reference.randomised(jax.eval_shape(task.init).variables["params"])
    new, old = map(np.asarray, episodes.pseudo_split(jax.random.split(KEY)[0], 6, 2))
    means = np.array([base.features[base.labels == c].mean(0) for c in range(6)])
    generated = reference.literal_generator(params, means[new], base.classifier[old], means[old], 2)
    expected = (
        1 - np.diag(reference.unit(generated) @ reference.unit(base.classifier[new]).T).mean()
    )
    assert method.episode_loss(2, params, task.data, KEY, KEY) == pytest.approx(expected, rel=1e-4)


def test_training_lowers_the_loss(base):
    task = LiteralBiAG(depth=1, steps=200, learning_rate=0.01).task(KEY, base)
    _, metrics = jax.jit(task.run)(task.init(), task.data, task.inputs(np.arange(200)))
    assert metrics["loss"][-20:].mean() < metrics["loss"][:5].mean() - 0.1
