"""Features from another program, in place of an encoder."""

import dataclasses
import json

import numpy as np
import pytest
import toy

import fscil_jax as fscil
from fscil_jax import cli
from fscil_jax.data import feature_files
from fscil_jax.data.protocol import split
from fscil_jax.errors import UserError

DATA = toy.load()
SPLIT = split(DATA, toy.EXPERIMENT.data)
RNG = np.random.default_rng(0)
ROWS = (np.eye(12)[DATA.labels] + 0.4 * RNG.normal(size=(len(DATA.labels), 12))).astype(np.float32)
GOOD = {"train": ROWS[~DATA.is_test], "test": ROWS[DATA.is_test]}
LABELS = DATA.labels[~DATA.is_test]


def load(folder, **arrays):
    np.savez(folder / "f.npz", **arrays)
    return feature_files.load(str(folder / "f.npz"), DATA, SPLIT)


def with_value(value):
    return np.where(np.arange(120)[:, None] == 7, value, GOOD["test"].astype(np.float64))


@pytest.mark.parametrize(
    "saved", [np.float64, lambda x: x[:, :, None, None], lambda x: x[:, None], np.asfortranarray]
)
def test_arrays_as_frameworks_give_them_are_the_same_features(saved, tmp_path):
    arrays = {name: saved(x) for name, x in GOOD.items()}
    assert (load(tmp_path, **arrays, train_labels=LABELS, other=[None]).by_row == ROWS).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": GOOD["train"][:-1]}, "train has 191 rows, but the data set has 192"),
        ({"train": GOOD["test"], "test": GOOD["train"]}, "train has 120 rows"),
        ({"test": GOOD["test"][:, :8]}, "train has width 12 and test 8"),
        ({"test": with_value(np.nan)}, "test has NaN or infinity in 1 rows, first in row 7"),
        ({"test": with_value(1e300)}, "test has NaN or infinity"),
        ({"train": RNG.permutation(GOOD["train"])}, "train says nothing.*order"),
        ({"train": np.ones((192, 12))}, "train says nothing"),
        ({"train": 1e20 * GOOD["train"]}, "scale it to about 1"),
        ({"train": 1e-9 * GOOD["train"]}, "scale it to about 1"),
        ({"test": RNG.permutation(GOOD["test"])}, "test does not fit.*order"),
        ({"test": np.roll(GOOD["test"], 10, axis=0)}, "test does not fit.*order"),
        ({"train_labels": np.roll(LABELS, 1)}, "another order: row 0 is labelled 11, not 0"),
        ({"train_labels": LABELS.astype(str)}, "train_labels must be one class number"),
        ({"train": LABELS}, r"train has the shape \(192,\)"),
        ({"train": np.ones((192, 5, 12))}, r"needs \[images, width\]"),
        ({"train": GOOD["train"].astype(str)}, "not real numbers"),
        ({"train": GOOD["train"].astype(object)}, "no .npz file of numbers"),
    ],
)
def test_a_fault_is_named(change, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(tmp_path, **GOOD | change)


def test_other_files_say_how_to_write_one(tmp_path):
    with pytest.raises(UserError, match=r"has x_train; write it with numpy\.savez"):
        load(tmp_path, x_train=GOOD["train"])
    np.save(tmp_path / "one.npy", ROWS)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "f.npz").read_bytes()[:500])
    for name in ("one.npy", "cut.npz"):
        with pytest.raises(UserError, match=r"numpy\.savez"):
            feature_files.load(str(tmp_path / name), DATA, SPLIT)


@pytest.mark.slow
def test_a_run_reads_the_file_under_every_view_and_follows_its_changes(tmp_path, capsys):
    def run():
        flags = [f"encoders.main.features={tmp_path}/f{{seed}}.npz", "methods.biag.view=any_crops"]
        flags = [f"--config.{flag}" for flag in (*flags, "seed=3", "method=prototype")]
        assert cli.main(["run", f"--config={toy.__file__}", f"--workdir={folder}", *flags]) == 0
        return json.loads((folder / "results.json").read_text())

    folder = tmp_path / "run"
    np.savez(tmp_path / "f3.npz", **GOOD)
    results = run()
    shots = SPLIT.pool.rows[SPLIT.own_shots()].reshape(4, 3)
    means = np.array([ROWS[rows].mean(0) for rows in (*SPLIT.base.rows.reshape(8, -1), *shots)])
    named = (GOOD["test"] @ (means.T / np.linalg.norm(means, axis=1))).argmax(1)
    expected = 100 * np.mean(named == DATA.labels[DATA.is_test])
    assert results["methods"]["prototype"]["last"] == pytest.approx(expected, abs=1e-3)
    answers = fscil.predict(fscil.load(folder / "model"), GOOD["test"])
    assert [answer.label for answer in answers] == [DATA.names[label] for label in named]
    assert not list(folder.glob("checkpoints/supervised*"))

    assert run()["methods"] == results["methods"]
    assert not (folder / "earlier").exists()
    assert cli.main(["analyse", "neighbours", str(folder)]) == 0
    assert cli.main(["analyse", "noise", str(folder)]) == 1
    np.savez(tmp_path / "f3.npz", **{name: np.maximum(x, 0.7) for name, x in GOOD.items()})
    assert cli.main(["analyse", "neighbours", str(folder)]) == 1
    assert "f3.npz has changed" in capsys.readouterr().err
    assert run()["methods"]["prototype"] != results["methods"]["prototype"]
    assert len(list(folder.glob("earlier/replaced-*/results.json"))) == 1


def test_the_rest_of_such_an_encoders_settings_is_unused():
    unused = dataclasses.replace(toy.EXPERIMENT.encoders["main"], network="", features="f.npz")
    assert dataclasses.replace(toy.EXPERIMENT, encoders={"main": unused}).networks == {}
