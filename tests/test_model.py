"""A model is a value that describes itself, and the library keeps no state beside it."""

import copy
import json
import pathlib
import pickle
import signal
import subprocess
import sys
import tempfile

import flax.linen as nn
import jax
import photos
import pytest

import fscil_jax as fscil
from fscil_jax.methods import BiAG
from fscil_jax.models.layers import Arithmetic
from fscil_jax.models.networks import NETWORKS, Network
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.models.small import SmallNet

CLASSES = {name: photos.pictures(name, range(2)) for name in ("red", "blue")}
IMAGES = photos.pictures("red", [7]) + photos.pictures("blue", [7])


class Own(nn.Module):
    width: int
    gain: float = 1.0
    activation: object = nn.tanh
    arithmetic: Arithmetic = Arithmetic()

    @property
    def layers(self):
        return {"last": self.width}

    @nn.compact
    def __call__(self, x, train=False):
        return {"last": self.activation(self.gain * nn.Dense(self.width)(x.mean((1, 2))))}


def answers(model):
    return fscil.predict(model, IMAGES, top=3)


@pytest.mark.parametrize(
    ("module", "later", "needs_entry"),
    [(SmallNet((8, 8)), SmallNet((16, 8, 8)), False), (Own(8), Own(4, gain=9.0), True)],
    ids=["a shipped class", "a user's class"],
)
def test_a_model_keeps_its_networks_configuration(
    module, later, needs_entry, tmp_path, monkeypatch
):
    monkeypatch.setitem(NETWORKS, "mine", Network(module, Preprocessing(8, 8)))
    fscil.save(model := fscil.fit(CLASSES, encoder="mine", epochs=1), tmp_path)
    monkeypatch.setitem(NETWORKS, "mine", Network(later, Preprocessing(16, 16)))
    assert answers(fscil.load(tmp_path)) == answers(model)
    monkeypatch.delitem(NETWORKS, "mine")
    if needs_entry:
        with pytest.raises(fscil.UserError, match="'mine', is not in NETWORKS"):
            fscil.load(tmp_path)
    else:
        assert answers(fscil.load(tmp_path)) == answers(model)
        assert fscil.describe(fscil.load(tmp_path))["encoders"]["main"]["network"] == "mine"


def test_a_model_pickles_and_copies(colours):
    model = fscil.load(colours)
    expected = answers(model)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), copy.copy(model)):
        assert answers(twin) == expected
        assert "grey" in fscil.add(twin, {"grey": photos.pictures("grey", [0])}).classes


def test_answers_follow_the_variables_and_not_their_address(colours):
    model = fscil.load(colours)
    before, variables = answers(model), model.encoders["main"].variables
    variables["params"] = jax.tree.map(lambda x: -x, variables["params"])
    assert answers(model) != before


@pytest.mark.slow
def test_fit_installs_no_signal_handler_and_writes_no_file(monkeypatch):
    calls = []
    monkeypatch.setattr(signal, "signal", lambda *arguments: calls.append(arguments))
    monkeypatch.setattr(tempfile, "mkdtemp", lambda *arguments: calls.append(arguments))
    model = fscil.fit(CLASSES, encoder="tiny", method=BiAG(depth=1, steps=2), epochs=1)
    assert (model.classes, calls) == (("red", "blue"), [])


def test_a_200_megapixel_photo_is_read_and_pillows_limit_stays(tmp_path):
    program = """
import io, pathlib, sys
from PIL import Image
limit, file = Image.MAX_IMAGE_PIXELS, io.BytesIO()
Image.new("L", (16320, 12240), 90).save(file, "JPEG")
from fscil_jax.data import pictures
assert pictures.decode(file.getvalue()).getpixel((0, 0)) == (90, 90, 90)
pathlib.Path(sys.argv[1]).write_bytes(file.getvalue())
assert pictures.opens(sys.argv[1])
assert Image.MAX_IMAGE_PIXELS == limit
"""
    subprocess.run([sys.executable, "-W", "error", "-c", program, tmp_path / "photo"], check=True)


def test_a_model_of_format_2_without_a_networks_configuration_opens():
    """Never write this model again: it stands for those that users have."""
    folder = pathlib.Path(__file__).parent / "fixtures/format2"
    model, expected = fscil.load(folder / "tiny"), json.loads((folder / "tiny.json").read_text())
    actual = [dict(answer.top) for answer in answers(model)]
    assert actual == [pytest.approx(row, abs=0.05) for row in expected]
    assert model.encoders["main"].classifier("last") is not None
