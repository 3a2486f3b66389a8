"""Code is edited between two runs in one folder. The second gives what a new folder gives."""

import contextlib
import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
from unittest import mock

import chex
import pytest

import fscil_jax as fscil
from fscil_jax import cli, runner
from fscil_jax.data import images
from fscil_jax.data.sources import SOURCES
from fscil_jax.methods import KINDS
from fscil_jax.models.networks import NETWORKS
from fscil_jax.storage import runs
from fscil_jax.training import RECIPES, supervised

pytestmark = pytest.mark.slow
HERE = pathlib.Path(__file__).parent
SOURCE = (HERE / "edited.py").read_text()
FEATURES = {f"main-{part}-features" for part in ("base", "pool", "test")}
ENCODER = {"main-supervised"} | FEATURES
EVERYTHING = ENCODER | {"shifted-training"}


@pytest.fixture(scope="module", autouse=True)
def isolated():
    """The experiment's entries are removed afterwards, and no time goes into drawing reports."""
    with contextlib.ExitStack() as stack:
        for entries in (SOURCES, KINDS, NETWORKS, RECIPES):
            stack.enter_context(mock.patch.dict(entries))
        stack.enter_context(mock.patch.object(runner.page, "render", return_value=""))
        yield


def edited(*edits):
    source = SOURCE
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    return source


def launch(folder, source=SOURCE, *flags):
    """Returns the stages that were announced as reused."""
    folder.mkdir(exist_ok=True)
    (folder / "experiment.py").write_text(source)
    with mock.patch.object(fscil.progress.log, "warning") as warning:
        command = ["run", f"--config={folder / 'experiment.py'}", f"--workdir={folder}", *flags]
        assert cli.main(command) == 0
    return reused("\n".join(call.args[0] % call.args[1:] for call in warning.call_args_list))


def reused(log):
    return set(re.findall(r"^(\S+): reusing ", log, re.MULTILINE))


def outcome(folder):
    model = fscil.load(folder / "model")
    methods = json.loads((folder / "results.json").read_text())["methods"]
    return (
        {name: m["average"] for name, m in methods.items()},
        model.state,
        model.encoders["main"].variables,
    )


def assert_changed(folder, original, anew):
    chex.assert_trees_all_equal(outcome(folder), outcome(anew))
    with pytest.raises(AssertionError):
        chex.assert_trees_all_equal(outcome(folder), outcome(original))


@pytest.fixture(scope="module")
def original(tmp_path_factory, isolated):
    folder = tmp_path_factory.mktemp("original")
    assert launch(folder) == set()
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return pathlib.Path(shutil.copytree(original, tmp_path / "run"))


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        pytest.param("=+state.weights", "=-state.weights", EVERYTHING, id="a sign in fit"),
        pytest.param("0.5 * base", "0.9 * base", ENCODER, id="what a method trains on"),
        pytest.param("0.9, 0.1,", "0.9, 0.5,", set(), id="the loss of the last steps"),
        pytest.param("+ 0.0", "+ 0.5", {"main-supervised"}, id="the network after training"),
        pytest.param("nn.tanh", "nn.relu", set(), id="the network"),
        pytest.param("// 1", "// 2", set(), id="the source"),
    ],
)
def test_an_edit_in_a_users_file(original, folder, tmp_path, old, new, kept):
    assert launch(folder, edited((old, new))) == kept
    launch(tmp_path / "anew", edited((old, new)))
    assert_changed(folder, original, tmp_path / "anew")


@pytest.mark.parametrize("part", ["the order of batches", "the preparation of images"])
def test_an_edit_of_code_that_is_not_jax(original, folder, tmp_path, monkeypatch, part):
    rows, read = supervised.batch_rows, images.Prepared.__getitem__
    if part == "the order of batches":
        monkeypatch.setattr(
            supervised, "batch_rows", lambda *a: rows(*a) // (1 + (a[-1][:, None] == 9))
        )
    else:
        monkeypatch.setattr(images.Prepared, "__getitem__", lambda *a: read(*a) // 2)
    assert launch(folder) == set()
    launch(tmp_path / "anew")
    assert_changed(folder, original, tmp_path / "anew")


def test_a_fit_that_uses_numpy_is_followed_too(folder):
    numpy = (
        "base.features.mean(0, keepdims=True)",
        "jnp.array(base.features.mean(0)[None].tolist())",
    )
    assert launch(folder, edited(numpy)) == ENCODER
    assert launch(folder, edited(numpy)) == EVERYTHING
    assert launch(folder, edited(numpy, ("0.5 *", "0.6 *"))) == ENCODER


def test_comments_moved_code_and_names_train_nothing(original, folder):
    source = edited(
        ("nn.tanh(", "activate("),
        (
            "class Dense",
            "def activate(x):\n    # A comment.\n    return nn.tanh(x)\n\n\nclass Dense",
        ),
        ("Smoothed", "Renamed"),
        ('RECIPES["edited"]', 'RECIPES["renamed"]'),
        ("train=Renamed(", 'recipes={"first": Renamed('),
        ("flip=False),", "flip=False)},"),
        ('EncoderSettings("edited")', 'EncoderSettings("edited", stages=("first",))'),
        ("Shifted()", 'Shifted("main/last")'),
    )
    assert launch(folder, source) == EVERYTHING - {"main-supervised"} | {"main-first"}
    assert len([*folder.glob("checkpoints/[!l]*")]) == len(EVERYTHING)
    chex.assert_trees_all_equal(outcome(folder), outcome(original))


def test_fresh_reuses_nothing_and_its_stages_serve_the_next_run(original, folder):
    for file in folder.glob("checkpoints/**/notes.json"):
        file.write_text("damaged")
    assert launch(folder, SOURCE, "--fresh") == set()
    assert launch(folder) == EVERYTHING
    chex.assert_trees_all_equal(outcome(folder), outcome(original))


def test_stages_go_with_the_weights_that_they_were_made_from(folder, monkeypatch):
    """On a GPU, the same training again gives other weights."""
    (stage,) = folder.glob("checkpoints/supervised-*")
    shutil.rmtree(stage)
    chunks = runner.checkpointing.trainer.chunks

    def otherwise(task, label, hardware, state, done, watch):
        return chunks(
            task._replace(inputs=lambda steps: task.inputs(steps + 1)), label, hardware, state
        )

    monkeypatch.setattr(runner.checkpointing.trainer, "chunks", otherwise)
    assert launch(folder) == set()


def test_added_classes_stay_until_the_code_changes_and_then_move(original, folder):
    vector = fscil.load(folder / "model").state.weights[0]
    fscil.update(
        folder / "model",
        lambda m: fscil.remove(fscil.add(m, {"x": vector, "class 1": vector}), "class 2"),
    )
    launch(folder)
    assert fscil.load(folder / "model").classes[-1] == "x"
    launch(folder, edited(("=+state.weights", "=-state.weights")))
    (moved,) = folder.glob("earlier/*/model")
    assert (
        runs.finished(moved.parent).results["methods"] == runs.finished(original).results["methods"]
    )
    assert [fscil.load(m).classes[-1] for m in (moved, folder / "model")] == ["x", "class 11"]


@pytest.mark.parametrize(
    "edits",
    [[('"centre"', '"center"')], [("=+state.weights", "=1e-9 * state.weights")]],
    ids=["a renamed key", "tiny weights"],
)
def test_the_model_follows_edits_that_change_no_accuracy(folder, edits):
    launch(folder, source := edited(*edits))
    (folder / "analyses").mkdir()
    launch(folder, source.replace("1e-9", "2e-9").replace('"center"', '"middle"'))
    state = fscil.load(folder / "model").state
    assert "middle" in state.shared or (state.weights[0] ** 2).sum() > 3e-18
    assert "center" not in state.shared
    assert len([*folder.glob("earlier/*/analyses")]) == 1


def test_added_classes_stay_though_add_rewrites_every_weight(folder):
    add = """    def add(self, state, *new):
        return super().add(state._replace(weights=state.weights / 2), *new)

"""
    launch(folder, source := edited(("    def query(", add + "    def query(")))
    fscil.update(folder / "model", lambda m: fscil.add(m, {"x": m.state.weights[0]}))
    launch(folder, source)
    assert fscil.load(folder / "model").classes[-1] == "x"


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("add(self, state, rows, sums): return state", 'add must raise statistics["count"]'),
        ("score(self, state, x): return jnp.sqrt(x @ state.weights.T)", "scores are NaN"),
        ("generate(self, state, session): return session.prototypes * jnp.nan", "scores are NaN"),
    ],
)
def test_a_faulty_method_gets_an_error_and_no_accuracy(folder, capsys, member, message):
    (file := folder / "experiment.py").write_text(
        edited(("    def query(", f"    def {member}\n\n    def query("))
    )
    assert cli.main(["run", f"--config={file}", f"--workdir={folder}"]) == 1
    assert message in capsys.readouterr().err
    model = fscil.load(folder / "model")
    with pytest.raises(fscil.UserError, match=re.escape(message)):
        fscil.predict(fscil.add(model, {"x": -model.state.weights[0]}), -model.state.weights[:9])


def test_an_analysis_refuses_an_encoder_that_other_code_trained(folder, capsys):
    exec(edited(("nn.tanh", "nn.relu")), {"__name__": __name__})
    assert cli.main(["analyse", "neighbours", str(folder)]) == 1
    assert "has changed since; run it again" in capsys.readouterr().err


@pytest.mark.long
def test_edits_in_a_clone_and_other_devices(tmp_path):
    clone = shutil.copytree(HERE.parent / "fscil_jax", tmp_path / "fscil_jax")

    def run(file, old, new, **environment):
        text = (clone / file).read_text()
        assert old in text
        (clone / file).write_text(text.replace(old, new))
        command = [sys.executable, "-m", "fscil_jax", "run", f"--config={HERE / 'toy.py'}"]
        options = {"cwd": tmp_path, "env": os.environ | environment, "text": True}
        done = subprocess.run(command, **options, capture_output=True, check=True)
        return reused(done.stderr), done.stdout

    first = run("algebra.py", "", "")
    again = run("training/augment.py", "\ndef ", "\n# A comment.\ndef ", JAX_NUM_CPU_DEVICES="3")
    assert (first[0], again) == (set(), (ENCODER | {"biag-training"}, first[1]))
    assert run("methods/whitening.py", "** -0.5", "** -0.4")[0] == ENCODER
    stages, table = run("training/augment.py", "(4 / 3) **", "(9 / 3) **")
    assert (stages, table == first[1]) == (set(), False)
