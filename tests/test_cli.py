import json
import os
import pathlib
import re
import subprocess
import sys

import pytest
import toy

from fscil_jax import cli, trainer
from fscil_jax.config import flag_names, from_config, load

ROOT = pathlib.Path(__file__).parent.parent
TOY = f"--config={toy.__file__}"


def shipped(name):
    return from_config(load(ROOT / "experiments" / f"{name}.py"))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.train.epoch=2", "did you mean config.train.epochs?"),
        ("--config.train.epochs=two", "config.train.epochs"),
        ("--config.train.epochs=0", "config.train.epochs must be at least 1"),
        ("--config.train.learning_rate=nan", "config.train.learning_rate must be"),
        ("--config.train.milestones=(100,150)", "shares of the run"),
        ("--config.train.milestones=(0.5,", "milestones"),
        ("--config.data.ways=3", "ways=3 does not divide the 4 new classes; use 1, 2, 4"),
        ("--config.data.shots=17", "class 'class 8' has 16 training images but needs 17"),
        ("--config.data.shots=0", "config.data.shots must be at least 1"),
        ("--config.data.base_classes=12", "below the data set's 12 classes"),
        ("--config.data.name=cifar", "must be one of cifar100"),
        ("--config.encoders.main.network=vgg", "config.encoders.main.network must be one of"),
        ("--config.methods.biag.depth=0", "config.methods.biag.depth must be at least 1"),
        ("--config.methods.biag.view=stage9", "config.methods.biag.view must be one of stage1, "),
        ("--config.methods.biag.view=last+_flip", "config.methods.biag.view must be one of "),
        (
            "--config.methods.biag.view=other/last",
            "view's encoder must be one of main, not 'other'",
        ),
        ("--config.method=teen", "config.method must be one of prototype, biag"),
        ("--config=nothing", "there is no experiment 'nothing'"),
        (f"--config={ROOT / 'Makefile'}", "cannot load"),
        (f"--config={ROOT / 'tests/reference.py'}", "must define get_config()"),
        ("--work_dir=x", "Did you mean: workdir"),
        ("stray", "unexpected argument stray"),
    ],
)
def test_bad_input_gets_one_line_before_anything_is_written(flag, message, tmp_path, capsys):
    assert cli.main(["run", TOY, f"--workdir={tmp_path / 'run'}", flag]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert not (tmp_path / "run").exists()


def test_check_prints_counts_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["check", "--config.data.shots", "4", "--config", toy.__file__]) == 0
    title, _, _, *rows = capsys.readouterr().out.splitlines()
    assert "non-standard" in title
    counts = [[0, 8, 128, 80], [1, 2, 8, 100], [2, 2, 8, 120]]
    assert [list(map(int, row.split())) for row in rows] == counts
    assert not list(tmp_path.iterdir())


def test_the_data_folder_comes_from_the_environment(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FSCIL_DATA_DIR", str(tmp_path))
    assert cli.main(["check", "--config=cifar_biag"]) == 1
    assert f"in {tmp_path}" in capsys.readouterr().err


@pytest.mark.slow
def test_run_prints_results_to_stdout_and_progress_to_stderr(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trainer, "_HOURS", 0)
    assert cli.main(["run", TOY, "--config.draws=2", "--profile=trace"]) == 0
    out, err = capsys.readouterr()
    results = json.loads((tmp_path / "runs/toy/results.json").read_text())
    assert results["methods"]["biag"]["draws"]["count"] == 2
    accuracies = (f"{s['accuracy']:.2f}" for s in results["methods"]["biag"]["sessions"])
    assert re.search(r"biag .*\n.*\n.*\nall +" + " +".join(accuracies), out)
    assert "main-supervised" in err
    assert "main-supervised" not in out
    assert ("cifar_cpu" in err) == (results["environment"]["device"] == "cpu")
    assert list((tmp_path / "trace").rglob("*.xplane.pb"))


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_each_commands_help_has_its_own_flags_and_no_others(command, capsys):
    assert cli.main([command, "--help"]) == 0
    text = capsys.readouterr().out
    assert text.startswith(f"usage: fscil {command}")
    owners = {"threshold": ["predict"], "coordinator": ["run", "check"], "encoder": ["fit"]}
    for flag, commands in owners.items():
        assert (f"--{flag}=" in text) == (command in commands)
    assert "(no help available)" not in text


def test_help_imports_no_jax_and_the_library_changes_no_setting():
    program = """
import sys
from fscil_jax import cli
for command in ([], *([name] for name in cli.COMMANDS)):
    assert cli.main([*command, "--help"]) == 0 and "jax" not in sys.modules
import jax, os
before = dict(jax.config.values), os.environ.get("XLA_FLAGS")
import fscil_jax.runner
assert {k: jax.config.values[k] for k in before[0]} == before[0]
assert os.environ.get("XLA_FLAGS") == before[1] and "matplotlib" not in sys.modules
"""
    assert "cifar_biag" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_an_experiment_survives_the_trip_through_a_config_dict():
    assert from_config(toy.get_config()) == toy.EXPERIMENT


def test_the_docs_list_every_setting():
    page = (ROOT / "docs/settings.md").read_text()
    names = {name.rpartition(".")[2] for name in flag_names(shipped("cifar_biag").to_config())}
    assert {name for name in names if f"`{name}`" not in page} == set()


@pytest.mark.long
def test_a_repeated_run_compiles_nothing(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not re.match("JAX_.*CACHE", k)}
    environment |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)}

    def compiled_after_a_run_in(workdir):
        command = [sys.executable, ROOT / "launch.py", TOY, f"--workdir={tmp_path / workdir}"]
        subprocess.run(command, env=environment, check=True)
        return set(tmp_path.glob("**/fscil-jax/compiled/*"))

    first = compiled_after_a_run_in("first")
    assert any("jit_run-" in path.name for path in first)
    assert compiled_after_a_run_in("second") == first


def launch(tmp_path, name, *flags):
    config = f"--config={ROOT / 'experiments' / name}.py"
    subprocess.run([sys.executable, ROOT / "launch.py", config, *flags], cwd=tmp_path, check=True)
    return json.loads((tmp_path / "runs" / name / "results.json").read_text())


@pytest.mark.slow
def test_quickstart_learns_and_its_methods_differ(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    methods = launch(tmp_path, "quickstart")["methods"]
    assert list(methods) == ["prototype", "imprint", "teen", "biag", "biag_literal", "calibrated"]
    assert 60 < methods["prototype"]["last"] < 98
    draws = {name: method["draws"] for name, method in methods.items()}
    assert draws["biag"]["last_mean"] > draws["prototype"]["last_mean"]
    assert draws["calibrated"]["last_mean"] > draws["prototype"]["last_mean"]
    assert draws["biag"]["last_novel_mean"] > draws["prototype"]["last_novel_mean"]


@pytest.mark.long
def test_a_short_run_on_real_cifar_learns(tmp_path, real_data):
    flags = [
        "train.epochs=4",
        "data.base_images=60",
        "methods.biag.steps=50",
        "draws=2",
        "data.pool=30",
        "methods.biag_paper.steps=20",
        "methods.calibrated.view=stack",
        "encoders.main.network=tiny",
    ]
    flags = [f"--data_dir={real_data.resolve()}", *(f"--config.{flag}" for flag in flags)]
    results = launch(tmp_path, "cifar_cpu", *flags)
    assert results["split"]["standard"]
    assert results["methods"]["biag"]["sessions"][0]["accuracy"] > 15
