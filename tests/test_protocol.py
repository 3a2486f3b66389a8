import dataclasses

import hypothesis
import numpy as np
import pytest
import toy
from hypothesis import strategies

from fscil_jax.data import glyphs
from fscil_jax.data.dataset import Standard
from fscil_jax.data.protocol import split
from fscil_jax.errors import UserError

DATA = toy.load()
TRAIN = [np.flatnonzero((DATA.labels == c) & ~DATA.is_test) for c in range(12)]
LISTS = [np.concatenate(TRAIN[:8]), *(rows[4:7] for rows in TRAIN[8:])]
LISTED = DATA._replace(standard=Standard(8, 2, 3, lambda: LISTS))


def settings(**changes):
    return dataclasses.replace(toy.EXPERIMENT.data, **changes)


@hypothesis.given(
    strategies.sampled_from([(8, 2), (8, 4), (6, 3), (9, 1)]),
    strategies.integers(1, 12),
    strategies.integers(0, 99),
    strategies.booleans(),
)
def test_any_protocol_keeps_its_parts_apart(shape, shots, seed, validation):
    base, ways = shape
    chosen = settings(base_classes=base, ways=ways, shots=shots, seed=seed, validation=validation)
    protocol = split(DATA, chosen)
    parts = protocol.base, protocol.pool, protocol.test
    rows = np.concatenate([part.rows for part in parts])
    assert len(set(rows)) == len(rows)
    for part in parts:
        assert [protocol.names[c] for c in part.labels] == [
            DATA.names[c] for c in DATA.labels[part.rows]
        ]
    assert set(protocol.base.labels) == set(range(protocol.base_classes))
    assert set(protocol.test.labels) == set(range(len(protocol.names)))
    if validation:
        assert set(rows) == set(np.concatenate(TRAIN[:base]))
    else:
        assert set(protocol.test.rows) == set(np.flatnonzero(DATA.is_test))
    for draw in (protocol.own_shots(), protocol.drawn_shots(seed, 1)):
        assert draw.shape == (protocol.sessions, ways, shots)
        assert len(set(draw.ravel())) == draw.size
        expected = np.arange(protocol.base_classes, len(protocol.names)).repeat(shots)
        np.testing.assert_array_equal(protocol.pool.labels[draw.ravel()], expected)


def test_the_standard_split_uses_the_listed_shots_whatever_the_seed_and_caps():
    protocols = [split(LISTED, s) for s in (settings(), settings(seed=1, pool=4, base_images=2))]
    for protocol in protocols:
        assert protocol.standard
        assert set(protocol.pool.rows[protocol.own_shots().ravel()]) == set(
            np.concatenate(LISTS[1:])
        )
    assert protocols[0].sha256 == protocols[1].sha256
    assert (len(protocols[1].base.rows), len(protocols[1].pool.rows)) == (16, 16)


def test_other_splits_are_not_standard_and_have_other_hashes():
    changes = [{"shots": 2}, {"shots": 2, "seed": 1}, {"ways": 4}, {"validation": True}]
    others = [split(LISTED, settings(**change)) for change in changes]
    assert not any(protocol.standard for protocol in others)
    assert len({protocol.sha256 for protocol in [*others, split(LISTED, settings())]}) == 5


def test_draws_differ_and_repeat():
    protocol = split(DATA, settings())
    np.testing.assert_array_equal(protocol.drawn_shots(0, 1), protocol.drawn_shots(0, 1))
    assert len({protocol.drawn_shots(*key).tobytes() for key in [(0, 0), (0, 1), (1, 0)]}) == 3


def test_a_class_without_test_images_is_named():
    with pytest.raises(UserError, match="'class 9' has no test images"):
        split(DATA._replace(is_test=DATA.is_test & (DATA.labels != 9)), settings())


def test_data_in_another_order_is_not_called_standard():
    with pytest.raises(UserError, match="not in its publisher's order"):
        split(LISTED._replace(labels=np.roll(DATA.labels, 5)), settings())


def test_glyphs_are_100_distinct_classes_and_always_the_same(tmp_path):
    first, second = glyphs.load(tmp_path), glyphs.load(tmp_path)
    assert len(set(first.names)) == len(first.names) == 100
    np.testing.assert_array_equal(first.images, second.images)
