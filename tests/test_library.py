"""`fit`, `add`, `remove` and the questions, from Python."""

import json
import pathlib
import subprocess
import sys

import chex
import hypothesis
import numpy as np
import photos
import pytest
from hypothesis import strategies
from PIL import ImageOps

import fscil_jax as fscil
from fscil_jax import hardware
from fscil_jax.data import pictures
from fscil_jax.methods import METHODS, BiAG, LiteralBiAG, method_to_dict
from fscil_jax.storage import knowledge_base

CENTRES = np.random.default_rng(0).normal(size=(40, 16))
FIXTURES = pathlib.Path(__file__).parent / "fixtures"
SHORT = {"biag": BiAG(depth=1, steps=5), "biag_literal": LiteralBiAG(depth=1, steps=5)}


def vectors(label, count=5, seed=0):
    return CENTRES[label] + 0.2 * np.random.default_rng((label, seed)).normal(size=(count, 16))


def classes(labels, **options):
    return {f"c{label}": vectors(label, **options) for label in labels}


def labels_of(model, inputs, **options):
    return [answer.label for answer in fscil.predict(model, inputs, **options)]


@pytest.fixture(scope="module")
def model():
    return fscil.fit(classes(range(3)), keep="sums")


@pytest.fixture(scope="module")
def seeing(colours):
    return fscil.load(colours)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_fits_adds_explains_and_is_saved(method, tmp_path):
    model = fscil.fit(classes(range(6)), method=SHORT.get(method, method), keep="sums")
    fscil.save(model := fscil.add(model, classes([6, 7], count=1)), tmp_path)
    assert fscil.predict(fscil.load(tmp_path), CENTRES[:8]) == fscil.predict(model, CENTRES[:8])
    named = 6 if method == "biag_literal" else 8  # Five steps do not teach it to generate.
    assert labels_of(model, CENTRES[:named]) == [f"c{i}" for i in range(named)]
    _, measure, related = fscil.explain(model, "c7", top=10)
    assert measure == ("cosine" if method in ("prototype", "imprint") else "attention")
    if measure == "attention":
        assert {label for label, _ in related} == set(classes(range(6)))
        assert sum(score for _, score in related) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("method", ["calibrated", "teen", "biag", "biag_literal"])
def test_an_explanation_stays_while_the_weight_does(method, tmp_path):
    model = fscil.fit(classes(range(6)), method=SHORT.get(method, method), keep="sums")
    model = fscil.add(model, {"twin": vectors(0, seed=1), "mate": vectors(7)})
    before = fscil.explain(model, "twin", top=9).related
    for name in ("c0", "c5", "mate", "later"):
        model = fscil.add(model, {name: vectors(9)})
    fscil.save(fscil.remove(model, "c3"), tmp_path)
    after = fscil.explain(fscil.load(tmp_path), "twin", top=9).related
    assert dict(after) == pytest.approx({c: x for c, x in before if c != "c3"}, abs=1e-6)


def test_a_model_is_a_value(model):
    before = fscil.predict(model, CENTRES[:5], top=9)
    larger, smaller = fscil.add(model, classes([3, 0], seed=1)), fscil.remove(model, "c1")
    assert (larger.classes, smaller.classes) == (("c0", "c1", "c2", "c3"), ("c0", "c2"))
    assert fscil.predict(model, CENTRES[:5], top=9) == before


@hypothesis.given(
    strategies.lists(
        strategies.tuples(strategies.integers(0, 11), strategies.integers(0, 6)), max_size=12
    )
)
def test_any_history_gives_the_model_of_the_images_that_remain(model, history):
    """An entry adds a class's first images, or with a count of 0 removes the class."""
    start, counts = fscil.remove(fscil.add(model, classes([39])), "c0", "c1", "c2"), {}
    changed = start
    for label, count in history:
        if count:
            changed = fscil.add(changed, classes([label], count=count))
            counts[label] = max(count, counts.get(label, 0))
        elif counts.pop(label, 0):
            changed = fscil.remove(changed, f"c{label}")
    at_once = fscil.add(start, classes([39]) | {f"c{c}": vectors(c, n) for c, n in counts.items()})
    for a, b in zip(
        *(fscil.predict(m, CENTRES[:3], top=99) for m in (changed, at_once)), strict=True
    ):
        assert dict(a.top) == pytest.approx(dict(b.top), abs=1e-4)


def test_the_same_images_count_once(model):
    assert fscil.add(model, classes([1])) is model
    twice = fscil.add(model, {"c3": [vectors(3), vectors(3)]})
    chex.assert_trees_all_equal(twice.state, fscil.add(model, classes([3])).state)


def test_removing_changes_no_other_score(model):
    """The weights stay bit for bit. A product's last bit depends on the table's capacity."""
    smaller = fscil.remove(model, "c1")
    np.testing.assert_array_equal(smaller.state.weights[0:3:2], model.state.weights[0:3:2])
    before, after = (fscil.predict(m, CENTRES[1], top=3)[0] for m in (model, smaller))
    assert before.label == "c1"
    assert dict(after.top) == pytest.approx(dict(before.top[1:]), abs=1e-6)


@pytest.mark.parametrize("method", ["calibrated", "biag"])
def test_removed_rows_are_reclaimed_and_explanations_follow(method, tmp_path):
    model = fscil.fit(classes(range(6)), method=SHORT.get(method, method), keep="sums")
    for label in (6, 7, 8):
        model = fscil.add(model, classes([label]))
    before = dict(fscil.explain(model, "c8", top=9).related)
    fscil.save(fscil.remove(model, "c1", "c6"), tmp_path)
    model = fscil.load(tmp_path)
    assert model.names == ("c0", "", "c2", "c3", "c4", "c5", "c7", "c8")
    assert labels_of(model, CENTRES[[0, 7, 8]]) == ["c0", "c7", "c8"]
    after = dict(fscil.explain(model, "c8", top=9).related)
    assert after == pytest.approx({c: x for c, x in before.items() if c not in ("c1", "c6")})


def test_a_threshold_answers_none_of_these(model):
    assert labels_of(model, CENTRES[[0, 9]], threshold=0.8) == ["c0", None]


def test_evaluate_counts_by_class_and_leaves_out_unknown_ones(model):
    result = fscil.evaluate(model, {"c0": CENTRES[[0, 0, 1, 1]], "c2": CENTRES[2], "x": CENTRES[5]})
    assert result[:5] == (60, 5, (("c0", 4, 50), ("c2", 1, 100)), (("c0", "c1", 2),), ("x",))
    assert result.mistakes == ((None, "c0", "c1"),) * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: fscil.add(m, {}), "there are no classes"),
        (lambda m: fscil.add(m, {"x": []}), "class 'x' has no images"),
        (lambda m: fscil.add(m, {"": CENTRES[0]}), "must not be empty"),
        (lambda m: fscil.add(m, {"x": np.ones(3)}), "has 3 values, not 16"),
        (lambda m: fscil.add(m, {"x": CENTRES[0] * np.inf}), "must be finite"),
        (lambda m: fscil.add(m, {"x": photos.pictures("red", [0])}), "takes no images"),
        (lambda m: fscil.remove(m, "c01"), "no class 'c01'; did you mean"),
        (lambda m: fscil.remove(m, *m.classes), "at least one class"),
        (lambda m: fscil.predict(m, None), "None is not an image"),
        (lambda m: fscil.evaluate(m, classes([9])), "none of these classes"),
        (lambda m: fscil.fit(classes([0]), method="best"), "must be one of prototype"),
        (lambda m: fscil.fit(classes([0]), method="biag", keep="vectors"), "so it keeps sums"),
        (lambda m: fscil.fit(classes([0]), keep="all"), "keep must be one of vectors, sums"),
        (lambda m: fscil.predict(m, CENTRES[0], reject=0.05), "keeps only each class's sums"),
        (lambda m: fscil.forget(m, vectors(0)), "keeps only each class's sums"),
        (lambda m: fscil.rename(m, "c0", "x"), "keeps only each class's sums"),
        *[(f, "keeps only each class's sums") for f in (fscil.undo, fscil.audit, fscil.fit)],
        (lambda m: fscil.fit({"x": "x.png"}, encoder="vgg"), "or one of resnet12"),
    ],
)
def test_bad_input(model, call, message):
    with pytest.raises(fscil.UserError, match=message):
        call(model)


def test_paths_images_arrays_and_features_give_the_same_answers(seeing, tmp_path):
    images = photos.pictures("green", [7, 8])
    paths = sorted(photos.write(tmp_path, ["green"], [7, 8]).glob("*/*"))
    pixels = np.stack(images)
    expected = [answer[1:] for answer in fscil.predict(seeing, images, top=3)]
    assert [label for label, *_ in expected] == ["green"] * 2
    for inputs in (tmp_path, paths, pixels, pixels / 255, fscil.embed(seeing, images)):
        assert [answer[1:] for answer in fscil.predict(seeing, inputs, top=3)] == expected
    assert fscil.predict(seeing, pixels[1], top=3)[0][1:] == expected[1]


def test_another_models_encoder_is_reused(seeing):
    given = {name: photos.pictures(name, range(3)) for name in ("yellow", "grey")}
    model = fscil.fit(given, encoder=seeing, method="prototype")
    assert labels_of(model, [photos.pictures(name, [9]) for name in given]) == list(given)


EXPORTED = """
import json, sys, jax, numpy as np
sys.modules["fscil_jax"] = sys.modules["flax"] = None
exported = jax.export.deserialize(bytearray(open("model.jax", "rb").read()))
out = exported.call(np.load("images.npy"))
print(json.dumps([json.loads(bytes(np.asarray(out["about"]))), out["scores"].tolist()]))
"""


def test_an_export_runs_without_the_package(seeing, tmp_path):
    model = fscil.remove(fscil.add(seeing, {"猫": photos.pictures("yellow", [0])}), "green")
    fscil.export(seeing, tmp_path / "model.jax")
    fscil.export(model, tmp_path / "model.jax")
    images = np.stack([photos.picture(colour, 5, (32, 32)) for colour in photos.COLOURS.values()])
    np.save(tmp_path / "images.npy", images)
    about, scores = json.loads(
        subprocess.check_output([sys.executable, "-c", EXPORTED], cwd=tmp_path)
    )
    assert (about["classes"], about["preprocessing"]["size"]) == (["blue", "red", "猫"], 32)
    for row, answer in zip(scores, fscil.predict(model, images, top=3), strict=True):
        assert dict(zip(about["classes"], row, strict=True)) == pytest.approx(
            dict(answer.top), abs=0.05
        )
    with pytest.raises(fscil.UserError, match="is not an exported model"):
        fscil.export(model, tmp_path / "images.npy")


def test_a_model_saved_before_a_setting_existed_keeps_its_meaning(tmp_path, monkeypatch):
    def older(method):
        return {k: v for k, v in method_to_dict(method).items() if k != "normalised"}

    model = fscil.fit(classes(range(6)), method=SHORT["biag_literal"], keep="sums")
    monkeypatch.setattr(knowledge_base, "method_to_dict", older)
    fscil.save(model, tmp_path)
    new, old = (fscil.add(m, classes([6])).state.weights[6] for m in (model, fscil.load(tmp_path)))
    assert np.linalg.norm(old) < 0.9
    np.testing.assert_allclose(new, old / np.linalg.norm(old), atol=1e-6)


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format1/*/")), ids=lambda path: path.name)
def test_a_model_of_format_1_still_opens_predicts_and_learns(folder):
    """Never write these models again: they stand for those that users have."""
    model, expected = fscil.load(folder), json.loads(folder.with_suffix(".json").read_text())
    inputs = CENTRES[:5].astype(np.float32)
    if model.encoders:
        inputs = [image for name in photos.COLOURS for image in photos.pictures(name, [9])]
    for model_now, scores in ((model, "before"), (fscil.add(model, {"new": inputs[4:]}), "after")):
        actual = [dict(answer.top) for answer in fscil.predict(model_now, inputs, top=9)]
        tolerance = 0.05 if model.encoders else 1e-4  # Encoders may run in bfloat16.
        assert actual == [pytest.approx(row, abs=tolerance) for row in expected[scores]]
    assert fscil.describe(model)["classes"] == expected["classes"]


@pytest.mark.slow
def test_the_defaults_learn_grocery_photos_and_find_them_off_centre(real_data, cached_weights):
    for network in ("siglip_b16", "dinov2_small"):
        cached_weights(network)
    folders = sorted(real_data.glob("grocery/train/*"))[::16] or pytest.skip("no grocery photos")
    shots = {folder.name: sorted(folder.iterdir())[:4] for folder in folders}
    model = fscil.add(fscil.fit(dict(list(shots.items())[:2])), dict(list(shots.items())[2:]))
    test = {}
    for name in shots:
        files = sorted((real_data / "grocery/test" / name).iterdir())[:4]
        test[name] = [ImageOps.pad(pictures.decode(f), (400, 144), centering=(0, 0)) for f in files]
    assert fscil.evaluate(model, test).accuracy > 85
    rounds = [encoder["int8"] for encoder in fscil.describe(model)["encoders"].values()]
    assert rounds == [hardware.detect().has_int8] * 2
