"""Split lists of one's own, and a few-shot base session."""

import dataclasses
import pathlib

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from fscil_jax.data import own_lists
from fscil_jax.data.images import Files
from fscil_jax.data.protocol import DataSettings, split
from fscil_jax.errors import UserError
from fscil_jax.runner import reading, results

DATA = toy.load()  # Class c has the rows from 26 c, of which the first 16 are for training.
PATHS = [f"/x/{'test' if r % 26 > 15 else 'train'}/é {r // 26}/{r % 26}.png" for r in range(312)]
FILES = DATA._replace(images=Files(PATHS))
ROWS = [[130, 131, 132, 53], [261, 260, 0, 1], [26, 27, 78, 79]]
NUMBERS = [[row - 10 * (row // 26) for row in rows] for rows in ROWS]
replace = dataclasses.replace


def protocol(folder, sessions, dataset=DATA, end="\n", encoding="utf-8", **changes):
    for number, lines in enumerate(sessions, start=1):
        text = "".join(f"{line}{end}" for line in lines)
        (folder / f"session_{number}.txt").write_bytes(text.encode(encoding))
    settings = replace(DataSettings("toy", 2, 2, 2, lists=str(folder)), **changes)
    return split(own_lists.following(dataset, settings), settings)


def assert_follows_rows(found):
    assert found.names == tuple(f"class {c}" for c in (2, 5, 0, 10, 1, 3))
    shots = found.pool.rows[found.own_shots()].reshape(2, -1)
    assert [sorted(rows) for rows in (found.base.rows, *shots)] == [sorted(r) for r in ROWS]
    assert [DATA.names[c] for c in DATA.labels[found.test.rows[::10]]] == list(found.names)


@pytest.mark.parametrize(
    ("end", "encoding"), [("\n", "utf-8"), (" \r\n\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_numbers_choose_the_classes_their_order_and_their_images(end, encoding, tmp_path):
    assert_follows_rows(protocol(tmp_path, NUMBERS, end=end, encoding=encoding))


@pytest.mark.parametrize(
    "written",
    [
        lambda path: path.removeprefix("/x/train/"),
        lambda path: f'"C:{path}"'.replace("/", "\\").replace("é", "e\u0301"),
        lambda path: path.replace("/x/train", "elsewhere"),
    ],
)
def test_paths_from_another_machine_name_the_same_images(written, tmp_path):
    sessions = [[written(PATHS[row]) for row in rows] for rows in ROWS]
    assert_follows_rows(protocol(tmp_path, sessions, FILES))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ([16, 17, 48, 192], "line 4 of .*session_3.txt is 192, but .* from 0 to 191"),
        ([16, 17, 48, 16], "lines 1 and 4 of .* name the same image"),
        ([16, 17, 2, 3], "class 'class 0' is in session_2.txt and session_3.txt"),
        ([16, 17, 18, 48], "has 2 classes of 1 to 3 images"),
        (["é 1/20.png"], "is a test image"),
        (["3.png"], "fits 12 files"),
        (["cat.png"], "'cat.png', is no number and no file"),
        ([], "session_3.txt is empty"),
    ],
)
def test_a_fault_is_named(last, message, tmp_path):
    with pytest.raises(UserError, match=message):
        protocol(tmp_path, [*NUMBERS[:2], last], FILES)


def test_another_shape_gives_the_flags_to_add_and_a_missing_session_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"add --config\.data\.shots=2$"):
        protocol(tmp_path, NUMBERS, shots=5)
    (tmp_path / "session_5.txt").write_text("100")
    with pytest.raises(UserError, match="with no gap"):
        protocol(tmp_path, NUMBERS)


@given(st.integers(1, 12), st.integers(0, 99), st.booleans())
def test_a_few_shot_base_session_changes_only_the_base_images(count, seed, validation):
    settings = replace(toy.EXPERIMENT.data, seed=seed, validation=validation)
    whole, few = split(DATA, settings), split(DATA, replace(settings, base_shots=count))
    assert np.bincount(few.base.labels).tolist() == [count] * few.base_classes
    assert set(few.base.rows) < set(whole.base.rows)
    np.testing.assert_array_equal(
        [*few.pool.rows, *few.test.rows], whole.rows[len(whole.base.rows) :]
    )
    assert few.sha256 != whole.sha256


def test_a_base_class_with_too_few_images_is_refused():
    with pytest.raises(UserError, match="has 16 training images but needs 17"):
        split(DATA, replace(toy.EXPERIMENT.data, base_shots=17))
    with pytest.raises(UserError, match="base_images must be 0, or at least base_shots"):
        DataSettings(base_shots=5, base_images=2)


@pytest.mark.slow
def test_on_cifar_neither_is_called_standard_and_the_usual_lists_give_the_usual_split(real_data):
    def described(**changes):
        experiment = replace(toy.EXPERIMENT, data=DataSettings(**changes))
        data = reading.read_data(experiment, pathlib.Path(real_data))
        return results.describe_split(data, experiment.data)

    own, few = described(lists=f"{real_data}/index_list/cifar100"), described(base_shots=5)
    assert (own["standard"], own["sha256"][:16]) == (False, "3c45ea8b2cb49f69")
    assert (few["standard"], few["base_images"], few["shots_from"]) == (False, 300, "lists")
