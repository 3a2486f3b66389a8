"""No path, copy or interruption loses a model or mixes two."""

import dataclasses
import json
import os
import pathlib
import shutil
import signal
import tempfile
import threading
import time

import chex
import hypothesis
import jax
import numpy as np
import odd_files
import orbax.checkpoint as orbax
import photos
import PIL
import pytest
import toy
from hypothesis import strategies

import fscil_jax as fscil
from fscil_jax import cli, paths, runner
from fscil_jax.storage import arrays, checkpoints

FIXTURES = pathlib.Path(__file__).parent / "fixtures"
VECTORS = np.eye(16)
SMALL = fscil.fit({"a": VECTORS[:2], "b": VECTORS[2:4]})
RED = photos.pictures("red", [7])


def adding(name, inputs=VECTORS[5]):
    return lambda model: fscil.add(model, {name: inputs})


def with_other_weights(model):
    encoder = model.encoders["main"]
    variables = jax.tree.map(lambda x: x * 1.5, encoder.variables)
    return model._replace(encoders={"main": encoder._replace(variables=variables)})


@hypothesis.given(
    strategies.text("[]*?{}#%&+=:;,'\"\\!$~ .\n\t-aé猫😀\udc81", min_size=1, max_size=12).filter(
        lambda name: name not in (".", "..")
    )
)
@hypothesis.example("Photos [2024]")
@hypothesis.example("~draft")
@hypothesis.example("~")
@hypothesis.example("gs:")
@hypothesis.example("x.__lock")
@hypothesis.example("x.orbax-checkpoint-tmp")
@hypothesis.example("caf\udce9")
@hypothesis.example("x" * 255)
def test_any_legal_path_works(name):
    with tempfile.TemporaryDirectory() as root, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", f"{root}/home")
        (outer := pathlib.Path(root, name)).mkdir()
        patch.chdir(outer)
        fscil.save(SMALL, f"./{name}")
        fscil.update(f"../{name}/{name}", adding("c"))
        assert fscil.load(outer / name).classes == ("a", "b", "c")
        assert [path.name for path in (outer / name / "state").iterdir()] == ["1"]
        assert [path.name for path in pathlib.Path(root).iterdir()] == [name]


def test_a_folder_that_is_named_like_a_bucket_is_local():
    assert os.fspath(paths.as_path("/gs/home/me") / "model") == "//gs/home/me/model"


@pytest.mark.parametrize("path", ["s3://bucket/model", "gs://bucket", "gs://bucket/run[1]"])
def test_an_unusable_address_is_refused_before_any_request(path):
    with pytest.raises(fscil.UserError, match="gs://"):
        paths.as_path(path)
    with pytest.raises(fscil.UserError, match="must be a local path"):
        paths.expanded(path)


@pytest.mark.slow
def test_a_run_and_the_commands_work_in_an_awkward_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "Photos [2024] \udce9").mkdir()
    monkeypatch.chdir(photos.write(folder / "~new", ["red"]).parent)
    assert cli.main(["run", f"--config={toy.__file__}", "--workdir=~run"]) == 0
    assert cli.main(["add", "~new", "--model=~run/model"]) == 0
    assert cli.main(["export", "~m.jax", "--model=~run/model"]) == 0
    assert cli.main(["compare", "~run"]) == 0
    assert fscil.load(folder / "~run/model").classes[-1] == "red"


def test_a_tree_comes_back_as_it_was_saved(tmp_path):
    tree = {"a.b": np.float32(2), "list": [np.ones(2, bool), {"x": np.arange(3)}], "empty": {}}
    tree |= {"none": None, "half": np.ones(2, jax.numpy.bfloat16)}
    checkpoints.save(tmp_path / "0", tree, {"note": 1})
    loaded, notes = checkpoints.load(tmp_path / "0")
    chex.assert_trees_all_equal(loaded, tree)
    chex.assert_trees_all_equal_dtypes(loaded, tree)
    assert notes == {"note": 1}


@pytest.mark.parametrize("fault", ["a missing file", "other values"])
def test_the_old_state_stays_unless_the_new_one_reads_back(tmp_path, monkeypatch, fault):
    fscil.save(SMALL, tmp_path)
    write = arrays.write

    def faulty(folder, tree):
        write(folder, jax.tree.map(lambda x: x + (fault == "other values"), tree))
        if fault == "a missing file":
            (folder / "state/ocdbt.process_0/manifest.ocdbt").unlink()

    monkeypatch.setattr(arrays, "write", faulty)
    with pytest.raises(fscil.UserError, match="could not be read back"):
        fscil.update(tmp_path, adding("c"))
    assert fscil.load(tmp_path).classes == ("a", "b")


def test_ctrl_c_during_a_save_is_status_130_and_loses_nothing(tmp_path, monkeypatch, capfd):
    fscil.save(SMALL, tmp_path)
    save = orbax.Checkpointer.save

    def interrupted(*arguments):
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        save(*arguments)

    monkeypatch.setattr(orbax.Checkpointer, "save", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert cli.main(["remove", "a", f"--model={tmp_path}"]) == 130
    finally:
        signal.signal(signal.SIGINT, previous)
    assert capfd.readouterr().err.strip().count("\n") == 0
    assert [path.name for path in (tmp_path / "state").iterdir()] == ["0"]
    assert fscil.load(tmp_path).classes == ("a", "b")


@pytest.mark.parametrize("formats", [(2, 2), (1, 2), (2, 1), (1, 1)])
def test_one_model_copied_over_another_is_an_error(tmp_path, colours, formats):
    sources = {1: FIXTURES / "format1/tiny", 2: colours}
    own, other = (sources[n] for n in formats)
    if formats == (2, 2):
        fscil.save(with_other_weights(fscil.load(colours)), other := tmp_path / "other")
    if formats == (1, 1):
        other = FIXTURES / "format1-photos/model"
    folder = shutil.copytree(own, tmp_path / "model")
    (folder / "state/0").rename(folder / "state/3")
    assert fscil.load(folder).classes
    shutil.copytree(other, folder, dirs_exist_ok=True)
    with pytest.raises(fscil.UserError, match="belongs to another encoder"):
        fscil.load(folder)


def test_a_model_that_is_replaced_during_an_update_is_not_written_to(tmp_path):
    fscil.save(SMALL, tmp_path / "model")

    def change(model):
        (tmp_path / "model").rename(tmp_path / "old")
        fscil.save(fscil.remove(SMALL, "a"), tmp_path / "model")
        return adding("c")(model)

    with pytest.raises(fscil.UserError, match="another program replaced"):
        fscil.update(tmp_path / "model", change)
    assert fscil.load(tmp_path / "model").classes == ("b",)


@pytest.fixture(scope="module")
def run_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    runner.run(toy.EXPERIMENT, folder, folder)
    return folder


@pytest.mark.slow
def test_a_run_waits_for_an_add_and_says_where_it_moved_the_model(run_folder, tmp_path, caplog):
    folder = shutil.copytree(run_folder, tmp_path / "run")
    other = dataclasses.replace(toy.EXPERIMENT, draws=1)
    again = threading.Thread(target=runner.run, args=(other, folder, folder))
    caplog.set_level("INFO", "fscil_jax")

    def change(model):
        again.start()
        while again.is_alive() and "waiting for another writer" not in caplog.text:
            time.sleep(0.01)
        return adding("red", RED)(model)

    fscil.update(folder / "model", change)
    again.join()
    (moved,) = folder.glob("earlier/*/model")
    assert f"added to it, to {moved}" in caplog.text
    assert (fscil.load(moved).classes[-1], len(fscil.load(folder / "model").classes)) == ("red", 12)


@pytest.mark.slow
def test_a_model_moves_where_a_locked_folder_cannot_be_renamed(run_folder, tmp_path, monkeypatch):
    folder, replace = shutil.copytree(run_folder, tmp_path / "run"), os.replace
    refusals = [PermissionError()]

    def as_on_windows(source, target):
        if os.fspath(source).endswith("model") and refusals:
            raise refusals.pop()
        replace(source, target)

    for name in ("replace", "rename"):
        monkeypatch.setattr(os, name, as_on_windows)
    runner.run(dataclasses.replace(toy.EXPERIMENT, draws=1), folder, folder)
    assert not refusals
    assert len(fscil.load(next(folder.glob("earlier/*/model"))).classes) == 12


def test_a_format_1_state_that_was_saved_below_brackets_opens_and_learns(tmp_path):
    folder = shutil.copytree(FIXTURES / "format1-brackets", tmp_path / "Photos [2024]")
    assert not (folder / "state/1/arrays/state/manifest.ocdbt").exists()
    assert fscil.predict(fscil.load(folder), np.arange(16.0))[0].label == "bracket"
    fscil.update(folder, adding("c"))
    assert fscil.load(folder).classes[-2:] == ("bracket", "c")


def test_a_format_1_model_knows_its_own_photos_and_changes_to_format_2(tmp_path):
    """It learned each of these photos as a class of its own, and misread some."""
    fixture = FIXTURES / "format1-photos"
    folder = shutil.copytree(fixture / "model", tmp_path / "model")
    own = {path.name: path for path in sorted((fixture / "photos").iterdir())}
    expected = dict(zip(own, json.loads((fixture / "scores.json").read_text()), strict=True))
    if tuple(map(int, PIL.__version__.split(".")[:2])) >= (13, 1):
        # Pillow itself misread these two, and no longer does, under format 1's code either.
        del own["grey-sideways.tif"], own["planes.tif"]
    for version in (1, 2):
        model = fscil.load(folder)
        assert fscil.describe(model)["format"] == version
        assert fscil.add(model, own) is model
        answers = fscil.predict(model, own.values(), top=99)
        scores = [dict(answer.top)[name] for name, answer in zip(own, answers, strict=True)]
        assert scores == pytest.approx([expected[name] for name in own], abs=0.05)
        fscil.update(folder, adding("red", RED))


def test_a_format_1_model_reads_other_photos_rightly():
    model, (content, pixels) = (
        fscil.load(FIXTURES / "format1/tiny"),
        odd_files.files()["planes.tif"],
    )
    assert fscil.predict(model, content, top=9) == fscil.predict(model, pixels, top=9)
