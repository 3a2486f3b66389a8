"""A result says truly which split and which kind of encoder it comes from."""

import dataclasses
import json
import pathlib

import made_up
import numpy as np
import pytest
import toy

from fscil_jax.data import sources
from fscil_jax.data.dataset import Standard
from fscil_jax.errors import UserError
from fscil_jax.report import compare, summary
from fscil_jax.runner import reading, results
from fscil_jax.storage.runs import Finished

DATA = toy.load()
TRAIN = [np.flatnonzero((DATA.labels == c) & ~DATA.is_test) for c in range(12)]
LISTS = Standard(8, 2, 3, lambda: [*TRAIN[:8], *(rows[:3] for rows in TRAIN[8:])])


@pytest.fixture
def described(monkeypatch):
    def describe(dataset, **changes):
        monkeypatch.setitem(sources.SOURCES, "toy", lambda _: dataset)
        settings = dataclasses.replace(toy.EXPERIMENT.data, **changes)
        data = reading.read_data(dataclasses.replace(toy.EXPERIMENT, data=settings), pathlib.Path())
        return results.describe_split(data, settings)

    return describe


def with_rows(rows, copies_of):
    images = DATA.images.copy()
    images[rows] = DATA.images[copies_of]
    return DATA._replace(images=images)


def compared(*runs):
    """Returns the titles of `compare`'s tables, for runs given as (split, encoder's weights)."""
    methods = {"prototype": made_up.ending(50)}
    finished = []
    for seed, (split, weights) in enumerate(runs):
        encoders = {"main": {"network": "registered_elsewhere", "weights": weights}}
        outcome = json.loads(json.dumps({"split": split, "encoders": encoders, "methods": methods}))
        finished.append(Finished(pathlib.Path(str(seed)), {"seed": seed}, "", outcome))
    return [line for line in compare.render(finished, "markdown").splitlines() if "sha256" in line]


def test_only_the_papers_lists_are_called_standard(described):
    own = described(DATA._replace(standard=LISTS))
    assert not own["standard"]
    assert "non-standard split, listed by the source" in summary.split_line(own)
    published = described(DATA._replace(standard=LISTS._replace(is_published=True)))
    assert ", standard split," in summary.split_line(published)


def test_a_network_that_only_the_run_knew_is_still_called_pretrained(described):
    first, second = compared((described(DATA), "someone/network@abc"), (described(DATA), None))
    assert ("pretrained" in first, "from scratch" in second) == (True, True)


def test_testing_on_training_images_changes_the_hash_and_is_reported(described):
    clean, tested = described(DATA), np.flatnonzero(DATA.is_test)
    leaky = described(with_rows(tested, tested - 10))
    assert (clean["overlap"], leaky["overlap"]) == (0, 120)
    assert "overlap" not in summary.split_line(clean)
    _, title = compared((clean, None), (leaky, None))
    assert "120 of 120 test images are also in training" in title


def test_the_hash_follows_pixels_and_classes_but_not_order_or_caps(described):
    clean = described(DATA)["sha256"]
    assert described(with_rows([0, 1], [1, 0]))["sha256"] == clean
    assert described(DATA, base_images=2, pool=3)["sha256"] == clean
    others = with_rows(0, 1), with_rows([0, 26], [26, 0]), with_rows(25, 24)
    assert len({clean, *(described(other, base_images=1)["sha256"] for other in others)}) == 4


def test_runs_that_differ_in_a_cap_share_a_table_with_the_larger_overlap(described):
    tested = np.flatnonzero(DATA.is_test)
    leaky = with_rows(tested, tested - 10)
    (title,) = compared((described(leaky, base_images=2), None), (described(leaky), None))
    assert "overlap: 120 of" in title


def test_a_listed_training_image_in_the_test_set_is_refused(described):
    moved = DATA.is_test | (np.arange(len(DATA.labels)) == 0)
    with pytest.raises(UserError, match=r"1 training images .* are in the test set"):
        described(DATA._replace(standard=LISTS, is_test=moved))
