"""Training stages from outside the package, frozen layers, and starting from a saved model."""

import dataclasses
import json
from unittest import mock

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
import toy
from flax import traverse_util

import fscil_jax as fscil
from fscil_jax import config, runner
from fscil_jax.errors import UserError
from fscil_jax.methods import Imprint, Prototype
from fscil_jax.models.encoder import Encoder, EncoderSettings
from fscil_jax.models.layers import Staged
from fscil_jax.models.network_config import NetworkConfig
from fscil_jax.models.networks import NETWORKS
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.models.vit import ViT
from fscil_jax.report import training
from fscil_jax.storage import initial
from fscil_jax.training import RECIPES, BaseRecipe, MetaRecipe, Recipe
from fscil_jax.training.task import Task, TrainState

pytestmark = pytest.mark.slow
DATA = toy.load()
MAIN = toy.EXPERIMENT.encoders["main"]
TINY = Encoder(MAIN, DATA.preprocessing, 12)
SHORT = Recipe(epochs=4, batch_size=16, learning_rate=0.05, flip=False)
META = MetaRecipe(episodes=2, ways=4, shots=2, queries=2)
replace = dataclasses.replace


@dataclasses.dataclass(frozen=True)
class Scaled(Recipe):
    factor: float = 2.0

    def loss(self, outputs):
        return self.factor * super().loss(outputs)


def one_step(recipe, encoder=TINY):
    """Returns the variables before and after a step, by path, and its loss."""
    task = recipe.task(encoder, 0, DATA.images, DATA.labels)
    before = task.init()
    after, metrics = jax.jit(task.run)(before, task.data, task.inputs(np.arange(1)))
    flat = [traverse_util.flatten_dict(state.variables, sep="/") for state in (before, after)]
    return *flat, float(metrics["loss"][0])


def run(path, encoder=MAIN, **changes):
    methods = {"prototype": Prototype(), "imprint": Imprint()}
    settings = {"train": SHORT, "meta": META, "methods": methods, "method": "imprint", "draws": 0}
    experiment = replace(toy.EXPERIMENT, encoders={"main": encoder}, **settings | changes)
    return runner.run(experiment, path, path)


def variables(path):
    return fscil.load(path / "model").encoders["main"].variables


@pytest.fixture(scope="module", autouse=True)
def no_report():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner.page, "render", lambda *arguments: "")
        yield


@pytest.fixture(scope="module")
def saved(tmp_path_factory, no_report):
    path = tmp_path_factory.mktemp("saved")
    return path, run(path)


def test_a_recipes_fields_are_settings_and_its_class_needs_a_name(monkeypatch):
    experiment = replace(toy.EXPERIMENT, train=Scaled(), recipes={"more": Scaled(factor=3.0)})
    with pytest.raises(UserError, match=r'add RECIPES\["<name>"\] = Scaled'):
        experiment.to_config()
    monkeypatch.setitem(RECIPES, "scaled", Scaled)
    flags = config.flag_names(experiment.to_config())
    assert {"config.train.factor", "config.recipes.more.factor"} <= set(flags)
    assert config.from_config(experiment.to_config()) == experiment


def test_a_loss_replaces_cross_entropy():
    assert one_step(Scaled(factor=3.0))[-1] == pytest.approx(3 * one_step(Recipe())[-1], rel=1e-5)


@pytest.mark.parametrize("recipe", [replace(SHORT, muon_rate=0.1), META], ids=["Muon", "meta"])
def test_frozen_layers_keep_their_weights_and_statistics_and_the_others_train(recipe):
    before, after, _ = one_step(replace(recipe, frozen=("network/stage1_*", "classifier")))
    same = {path for path in before if np.array_equal(before[path], after[path])}
    assert same == {path for path in before if "stage1" in path or "classifier" in path}


def test_a_frozen_network_gives_the_loss_the_features_that_it_embeds():
    class Probe(Recipe):
        def loss(self, outputs):
            return outputs.features.sum()

    flat = np.broadcast_to(DATA.images[:8, :1, :1], (8, 8, 8, 3))  # No crop changes these.
    task = Probe(frozen=("network",), cutmix=0.0).task(TINY, 0, flat, np.arange(8))
    _, metrics = jax.jit(task.run)(task.init(), task.data, task.inputs(np.arange(1)))
    expected = TINY.apply(task.init().variables, flat, method="embed")["last"].sum()
    assert metrics["loss"][0] == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize("recipe", [SHORT, META], ids=["supervised", "meta"])
def test_dropout_trains(recipe):
    class Dropping(Staged):
        @nn.compact
        def __call__(self, x, train=False):
            x = nn.Dropout(self.widths[0] / 10, deterministic=not train)(x.reshape(len(x), -1))
            return {"last": nn.Dense(self.widths[-1])(x)}

    encoders = [TINY.clone(config=NetworkConfig(Dropping((tenths, 4)))) for tenths in (0, 5)]
    without, with_dropout = (one_step(recipe, encoder)[-1] for encoder in encoders)
    assert abs(with_dropout - without) > 1e-4


def test_a_task_of_ones_own_may_have_its_own_metrics_key_and_layers(tmp_path, monkeypatch):
    class Wander(BaseRecipe):
        def task(self, encoder, seed, images, labels, start=None):
            def init():
                variables = jax.jit(encoder.initial)(key := jax.random.key(seed))
                variables["params"]["head"] = np.float32(0)
                return TrainState(variables, {"key": key})

            def step(state, data, number):
                key = jax.random.fold_in(state.optimiser["key"], number)
                return state._replace(optimiser={"key": key}), {"draw": jax.random.uniform(key)}

            return Task(init, step, None, steps=4, chunk=2)

    monkeypatch.setitem(RECIPES, "wander", Wander)
    first = run(tmp_path / "a", train=Wander())["methods"]
    assert run(tmp_path / "a", train=Wander())["methods"] == first
    assert "Draw" in training.by_stage(runner.journal.read(tmp_path / "a"))["main-supervised"]
    again = run(tmp_path / "b", replace(MAIN, weights=str(tmp_path / "a/model"), stages=()))
    assert again["methods"] == first


def test_a_vits_blocks_freeze_one_by_one():
    vit = NetworkConfig(ViT(64, 4, 1e-6, depth=3))
    encoder = Encoder(EncoderSettings("vit"), Preprocessing(8, 8), 12, config=vit)
    before, after, _ = one_step(replace(SHORT, frozen=("network/block[12]",)), encoder)
    for path in (path for path in before if "/blocks/" in path):
        assert list(map(np.array_equal, before[path], after[path])) == [True, True, False], path


def test_a_pattern_that_freezes_nothing_is_refused_before_training(tmp_path):
    with pytest.raises(UserError, match=r"config\.train\.frozen has 'stem'.* network/stage1_entry"):
        run(tmp_path, train=replace(SHORT, frozen=("stem",)))
    assert not list(tmp_path.iterdir())


def test_a_stage_under_another_name_keeps_its_classifier(saved, tmp_path, caplog):
    recipes = {"mine": SHORT, "forgotten": META}
    results = run(tmp_path, replace(MAIN, stages=("mine",)), recipes=recipes)["methods"]
    assert "config.recipes.forgotten is in no encoder's stages" in caplog.text
    assert results == saved[1]["methods"]
    assert results["imprint"] != results["prototype"]


def test_two_stages_before_meta_training_share_no_checkpoint(tmp_path):
    stages = replace(MAIN, stages=("one", "two", "last"))
    results = run(tmp_path, stages, recipes={"one": SHORT, "two": SHORT, "last": META})["methods"]
    assert len(list(tmp_path.glob("checkpoints/*/32"))) == 2
    losses = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [row["stage"] for row in losses] == ["main-one", "main-two", "main-last"]
    assert losses[1]["loss"] < losses[0]["loss"]
    assert results["imprint"] == results["prototype"]  # Meta-training leaves the classifier behind.
    assert fscil.load(tmp_path / "model").encoders["main"].classifier("last") is None


def test_a_saved_encoder_gives_its_runs_results_with_its_classifier(saved, tmp_path):
    results = run(tmp_path, replace(MAIN, weights=str(saved[0] / "model"), stages=()))
    assert results["methods"] == saved[1]["methods"]
    assert results["encoders"]["main"]["weights"] == str(saved[0] / "model")


def test_training_goes_on_from_a_saved_encoder(saved, tmp_path):
    encoder = replace(MAIN, weights=str(saved[0] / "model"))
    run(tmp_path, encoder, train=replace(SHORT, frozen=("network",)))
    before, after = variables(saved[0])["params"], variables(tmp_path)["params"]
    chex.assert_trees_all_equal(after["network"], before["network"])
    assert (
        0.5
        < np.corrcoef(np.ravel(after["classifier"]), np.ravel(before["classifier"]))[0, 1]
        < 0.9999
    )


@pytest.mark.parametrize("classes", [DATA.names[:8][::-1], DATA.names[:6]], ids=["order", "number"])
def test_a_saved_classifier_of_other_classes_is_left_out(saved, classes):
    for stages, shape in (((), ()), (("supervised",), (len(classes), 128))):
        settings = replace(MAIN, weights=str(saved[0] / "model"), stages=stages)
        encoder = initial.encoder(settings, None, classes, seed=0)
        assert encoder.classifier("last") is None
        assert np.shape(encoder.variables["params"].get("classifier")) == shape
        assert encoder.module.preprocessing == DATA.preprocessing


def test_a_saved_encoder_must_fit_and_lie_elsewhere(saved, tmp_path):
    encoder = replace(MAIN, weights=str(saved[0] / "model"))
    with pytest.raises(UserError, match="saved with network=tiny, projection=0"):
        run(tmp_path, replace(encoder, projection=8))
    with (
        mock.patch.dict(NETWORKS, other=NETWORKS["tiny"]),
        pytest.raises(UserError, match="other layers"),
    ):
        run(tmp_path, replace(encoder, network="other"))
    with pytest.raises(UserError, match="there is no model in"):
        run(tmp_path, replace(MAIN, weights=str(tmp_path / "absent")))
    with pytest.raises(UserError, match="would replace"):
        run(saved[0], encoder)
    assert not list(tmp_path.iterdir())
