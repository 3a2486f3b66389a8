"""`fscil sweep`, and settings given as flags."""

import csv
import json
import pathlib

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from fscil_jax import cli, runner
from fscil_jax.cli import grid, settings
from fscil_jax.errors import UserError
from fscil_jax.methods import FeCAM, table
from fscil_jax.metrics import Accuracies
from fscil_jax.training import Closer

TOY = f"--config={toy.__file__}"


def points(**overrides):
    named = {f"config.{name.replace('__', '.')}": text for name, text in overrides.items()}
    return grid.points(settings.Request(pathlib.Path(), toy.get_config(), named))


@given(
    st.lists(
        st.sampled_from(["1", "a b", "(0.5, 0.75)", "('a',)", "()", "x,y", "[1,(2,3)]"]), min_size=1
    )
)
def test_values_come_back_as_they_were_joined(values):
    assert grid.alternatives(", ".join(values).replace("x,y", r"x\,y")) == values


def test_a_grid_has_every_combination_once_and_uses_validation_unless_told():
    found = points(train__milestones="(0.5,),(0.2,0.4)", seed="0,1,0", draws="7")
    assert [(p.experiment.train.milestones, p.experiment.seed) for p in found] == [
        (milestones, seed) for milestones in ((0.5,), (0.2, 0.4)) for seed in (0, 1)
    ]
    assert {(p.experiment.draws, p.experiment.data.validation) for p in found} == {(7, True)}
    assert not points(data__validation="false")[0].experiment.data.validation


def test_a_kind_brings_its_own_settings_and_keeps_the_shared_ones():
    found = points(train__kind="supervised,closer", train__closeness="0,2", train__cutmix="0")
    names = ["kind=supervised", "kind=closer,closeness=0", "kind=closer,closeness=2"]
    assert [point.name for point in found] == names
    shared = {"epochs": 12, "batch_size": 16, "learning_rate": 0.05, "flip": False}
    assert found[2].experiment.train == Closer(**shared, closeness=2.0)


def test_the_kind_none_leaves_a_method_out():
    found = points(methods__biag__kind="none,teen", method="prototype")
    assert [list(point.experiment.methods) for point in found] == [
        ["prototype"],
        ["prototype", "biag"],
    ]


def test_a_kind_under_a_new_name_adds_a_method():
    (point,) = points(methods__far__kind="fecam", methods__far__shrinkage="9")
    assert point.experiment.methods == {**toy.EXPERIMENT.methods, "far": FeCAM(shrinkage=9.0)}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"train__epoch": "1,2"},
            "no setting config.train.epoch; did you mean config.train.epochs",
        ),
        ({"train__epochs": "1,0"}, "epochs=0: config.train.epochs must be at least 1"),
        ({"train__kind": "supervised,clser"}, "config.train.kind must be one of"),
        ({"seed": "0," * 200 + "1", "draws": "0," * 200 + "1"}, "40401 runs"),
        (
            {"encoders__main__features": "f.npz", "train__epochs": "1,2"},
            "epochs would change nothing",
        ),
    ],
)
def test_a_bad_grid_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        points(**overrides)


def test_bad_data_in_a_later_run_or_a_used_folder_stops_it_before_any_training(tmp_path, capsys):
    assert cli.main(["sweep", TOY, "--config.data.ways=2,3", f"--workdir={tmp_path}"]) == 1
    assert not list(tmp_path.iterdir())
    (tmp_path / "notes.txt").touch()
    assert cli.main(["sweep", TOY, f"--workdir={tmp_path}"]) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "ways=3: config.data.ways=3 does not divide" in first
    assert "holds other files" in second


@pytest.mark.parametrize("change", ["data.seed=0,1", "encoders.main.size=16,24"])
def test_sessions_are_not_shared_between_other_shots_or_features(change, tmp_path, monkeypatch):
    evaluated = []

    def evaluate(run, method, base, embedded):
        evaluated.append(method)
        return table.grow(base, 12), Accuracies(*np.full((5, 4, 3), 50.0))

    def embed(run, name, keyed):
        split, size = run.data.split, keyed.encoder.module.preprocessing.size
        parts = {part: getattr(split, part).labels for part in ("base", "pool", "test")}
        return {part: {"last": size * np.eye(12, dtype="f")[x]} for part, x in parts.items()}

    monkeypatch.setattr(runner.stages, "evaluate", evaluate)
    monkeypatch.setattr(runner.stages, "embed", embed)
    monkeypatch.setattr(runner.page, "render", lambda *arguments: "")
    flags = [change, "encoders.main.stages=()", "methods.biag.kind=teen", "data.validation=false"]
    assert cli.main(["sweep", TOY, f"--workdir={tmp_path}", *(f"--config.{f}" for f in flags)]) == 0
    assert len(evaluated) == 4


@pytest.mark.long
def test_runs_share_stages_resume_and_outlive_one_that_diverges(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(runner.page, "render", lambda *arguments: "")

    def sweep(*flags):
        flags = [f"--config.{flag}" for flag in ("train.epochs=2", *flags)]
        status = cli.main(["sweep", TOY, f"--workdir={tmp_path}", "--format=csv", *flags])
        out, err = capsys.readouterr()
        return status, list(csv.DictReader(out.splitlines())), err

    status, rows, err = sweep("methods.biag.sharpness=9,3")
    assert (status, len(rows)) == (0, 4)
    assert cli.main(["compare", str(tmp_path), "--format=csv"]) == 0
    assert list(csv.DictReader(capsys.readouterr().out.splitlines())) == rows
    assert all("validation protocol" in row["Protocol"] for row in rows)
    assert len(list(tmp_path.glob("**/supervised-*"))) == 1
    assert err.count("main-supervised: reusing") == err.count("prototype: reusing") == 1
    first, second = sorted(tmp_path.glob("?-sharpness=*"))

    status, again, err = sweep("train.learning_rate=1e30,0.05", "methods.biag.sharpness=3")
    assert (status, [row["Last"] for row in again]) == (1, [row["Last"] for row in rows[2:]])
    assert "learning_rate=1e30 failed: main-supervised diverged" in err
    assert "biag-training: reusing" in err
    assert len(list(tmp_path.glob("*/results.json"))) == 2  # It found the folder that it had.
    assert json.loads((second / "config.json").read_text())["methods"]["biag"]["sharpness"] == 3
    assert cli.main(["analyse", "neighbours", str(first)]) == 0
    assert cli.main(["run", TOY, f"--workdir={tmp_path}"]) == 1
