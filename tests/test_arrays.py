"""Arrays and other arguments as people pass them: the clean result, or an error that says why."""

import io

import jax.numpy as jnp
import numpy as np
import photos
import pytest

import fscil_jax as fscil

IMAGES = np.stack([photos.picture(colour, 3) for colour in photos.COLOURS.values()])
GREYS = IMAGES[..., 0]
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def model(colours):
    return fscil.load(colours)


@pytest.mark.parametrize(
    ("given", "clean"),
    [
        (IMAGES.transpose(0, 3, 1, 2), IMAGES),
        (IMAGES.transpose(0, 3, 1, 2)[:1] / 255, IMAGES[0]),
        (IMAGES.astype(np.uint16), IMAGES),
        (jnp.asarray(IMAGES, "bfloat16"), IMAGES),
        (GREYS[0] / 255, GREYS[0, ..., None]),
        (GREYS[0], GREYS[0, ..., None]),
        (GREYS[:1], GREYS[0, ..., None]),
        (list(GREYS / 255), GREYS[..., None]),
        (GREYS / 255, GREYS[..., None]),
        (
            io.BytesIO(photos.encoded(photos.picture((9, 9, 9), 0), "PNG")),
            photos.picture((9,) * 3, 0),
        ),
    ],
    ids=range(10),
)
def test_another_layout_gives_the_clean_result(model, given, clean):
    assert fscil.predict(model, given, top=3) == fscil.predict(model, clean, top=3)


def test_a_model_of_vectors_takes_every_matrix_as_vectors():
    rows = RNG.integers(256, size=(20, 16), dtype=np.uint8)
    model = fscil.fit({"a": list(rows[:10]), "b": list(rows[10:])})
    assert fscil.predict(model, rows) == fscil.predict(model, rows.astype(float))
    assert len(fscil.predict(model, rows)) == 20


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: fscil.predict(m, IMAGES[0].transpose(2, 0, 1)), r"\[3, 40, 48\] is ambiguous"),
        (lambda m: fscil.predict(m, RNG.normal(size=(9, 99))), "feature vectors of 224 values"),
        (lambda m: fscil.predict(m, RNG.integers(99, size=(9, 224))), r"\[9, 224\] is ambiguous"),
        (lambda m: fscil.predict(m, np.mgrid[:224, :224].sum(0) / 448), r"224\] is ambiguous"),
        (lambda m: fscil.predict(m, IMAGES[None]), "neither images nor vectors"),
        (lambda m: fscil.predict(m, IMAGES * 1j), "neither images nor vectors"),
        (lambda m: fscil.predict(m, {"red": IMAGES}), "not a mapping"),
        (lambda m: fscil.fit({"a": list(GREYS / 255)}), r"\[40, 48\] is ambiguous"),
        (lambda m: fscil.fit({"a": GREYS[0] / 255}), r"\[40, 48\] is ambiguous"),
        (lambda m: fscil.fit({"a": RNG.integers(256, size=(20, 64), dtype="u1")}), "ambiguous"),
        (lambda m: fscil.fit({"a": list(np.eye(9))}, encoder=m), "has 9 values, not 224"),
        (lambda m: fscil.fit({"a": np.eye(9)}, encoder=m), "224 values"),
        (lambda m: fscil.export(m, "m.pt"), r"cannot export as \.pt"),
        (lambda m: fscil.export(m, "m.TFLITE"), r"cannot export as \.TFLITE"),
    ],
    ids=range(14),
)
def test_a_doubt_is_an_error(model, call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fscil.UserError, match=message):
        call(model)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    ["add", "remove", "predict", "embed", "evaluate", "explain", "export", "save", "describe"],
)
def test_a_folder_in_place_of_a_model_is_named(name, colours):
    with pytest.raises(fscil.UserError, match=r"must be a model.*open it with fscil\.load"):
        getattr(fscil, name)(str(colours), *["red"] * (name != "describe"))


def test_vectors_keep_the_encoder_of_a_models_folder(model, colours):
    vectors = fscil.embed(model, IMAGES)
    new = fscil.fit(dict(zip(photos.COLOURS, vectors, strict=True)), encoder=colours)
    assert [answer.label for answer in fscil.predict(new, IMAGES)] == list(photos.COLOURS)
