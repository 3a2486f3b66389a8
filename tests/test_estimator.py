"""The scikit-learn estimator, and the export to ONNX."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import photos
import pytest
from sklearn.utils.estimator_checks import check_estimator

import fscil_jax as fscil
from fscil_jax.estimator import Classifier
from fscil_jax.hardware import machine
from fscil_jax.methods import Calibrated
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen
from fscil_jax.models.network_config import NetworkConfig
from fscil_jax.models.preprocessing import HALVES, Preprocessing
from fscil_jax.models.vit import ViT


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:these probabilities are not calibrated")
def test_it_passes_scikit_learns_own_checks():
    results = check_estimator(Classifier(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_partial_fits_equal_one_fit_and_may_bring_new_labels():
    rng, y = np.random.default_rng(0), np.array(["Lime", "lime", "b"]).repeat(10)
    X = np.eye(16)[:3].repeat(10, 0) + 0.2 * rng.normal(size=(30, 16))
    grown = Classifier().partial_fit(X[15:], y[15:], classes=["b", "lime", "never"])
    with pytest.warns(UserWarning, match="not calibrated"):
        assert grown.predict_proba(X[:1])[0, 2] == 0
    expected = Classifier().fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(
        grown.partial_fit(X[:15], y[:15]).predict_proba(X)[:, :3], expected
    )
    assert grown.score(X, y) == 1


ONNX = """
import json, sys, jax, numpy as np, fscil_jax as fscil
model, cumsum = fscil.load("model"), jax.numpy.cumsum
fscil.export(fscil.remove(model, "red"), "model.onnx")
fscil.export(model, "model.onnx")
assert jax.numpy.cumsum is cumsum
import onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
outputs = session.run(["scores", "probabilities"], {"inputs": np.load("images.npy")})
about = json.loads(session.get_modelmeta().custom_metadata_map["about"])
print(json.dumps([about, *(output.tolist() for output in outputs)]))
"""


@pytest.mark.long
def test_onnx_runtime_gives_predicts_answers_for_two_encoders(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_processor", dict)  # So that predict computes in float32.
    networks = {
        "main": (ViT(64, 8, 1e-6, 2, class_token=False, pooling="attention"), [HALVES] * 2),
        "other": (ViT(64, 8, 1e-6, 2), []),
    }
    encoders = {}
    for name, (network, normalisation) in networks.items():
        preprocessing, config = Preprocessing(32, 32, *normalisation), NetworkConfig(network)
        module = Encoder(EncoderSettings(name, stages=()), preprocessing, config=config)
        encoders[name] = Frozen(module, jax.jit(module.initial)(jax.random.key(0)))
    lender = fscil.fit({"x": np.ones(3)})._replace(encoders=encoders)
    given = {name: photos.pictures(name, range(30)) for name in photos.COLOURS}
    model = fscil.fit(given, lender, Calibrated("main/last&other/last+centre", analogy=0))
    fscil.save(model, tmp_path / "model")
    images = np.stack([photos.picture(colour, 99, (32, 32)) for colour in photos.COLOURS.values()])
    np.save(tmp_path / "images.npy", images)
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(
        [sys.executable, "-c", ONNX], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    about, scores, sure = json.loads(done.stdout)
    for row, shares, answer in zip(scores, sure, fscil.predict(model, images, top=9), strict=True):
        assert dict(zip(about["classes"], row, strict=True)) == pytest.approx(
            dict(answer.top), abs=1e-4
        )
        assert max(shares) == pytest.approx(answer.probability, abs=1e-4)
