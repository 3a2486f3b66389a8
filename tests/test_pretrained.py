"""Published weights. A test skips unless the Hugging Face cache already has its network."""

import os
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest
import safetensors.numpy
from fixtures import pretrained as reference

from fscil_jax import embedding, hardware
from fscil_jax.data import pictures
from fscil_jax.errors import UserError
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.models.networks import NETWORKS
from fscil_jax.storage import initial, pretrained
from fscil_jax.tracing import program_hash

SHORT_NAMES = [name for name, network in NETWORKS.items() if network.published]


def load(network, weights=""):
    return initial.encoder(EncoderSettings(network, str(weights), stages=()), None, (), seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("network", [*SHORT_NAMES, *(f"hf:{name}" for name in reference.BY_NAME)])
def test_features_equal_pytorchs_from_the_same_file(network, cached_weights):
    cached_weights(network)
    encoder, stored = load(network), np.load(reference.FILE)
    expected = stored[network if network in stored else encoder.module.config.repository]
    preprocessing = encoder.module.preprocessing
    pixels = pictures.prepare(reference.picture(), preprocessing, preprocessing.size)[None]
    for machine, tolerance in ((hardware.Hardware(), 1e-3), (hardware.detect(), 0.05)):
        actual = embedding.embedder(encoder, machine)(pixels)["last"][0]
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("name", SHORT_NAMES)
def test_a_short_name_and_its_repository_give_one_network(name, cached_weights):
    short = NETWORKS[name]
    spelled = f"hf:{short.published.repository}@{short.published.revision}"
    cached_weights(spelled)
    found = pretrained.find(EncoderSettings(spelled))
    assert (found.preprocessing, found.published) == (short.preprocessing, short.published)
    images, key = jax.ShapeDtypeStruct((1, 224, 224, 3), np.float32), jax.random.key(0)
    programs = {program_hash(n.module.init_with_output, key, images) for n in (short, found)}
    assert len(programs) == 1


def test_a_local_folder_serves_and_must_hold_exactly_the_network(cached_weights, tmp_path):
    file = cached_weights("resnet18_imagenet")
    local = load("resnet18_imagenet", file.parent)
    chex.assert_trees_all_equal(local.variables, load("resnet18_imagenet").variables)
    assert pretrained.describe(local.module)["weights"] == str(file.parent)
    tensors = safetensors.numpy.load_file(file)
    for changed, message in (
        ({k: v for k, v in tensors.items() if k != "bn1.bias"}, "no tensor bn1.bias"),
        (tensors | {"layer5.weight": np.ones(1)}, "unknown tensors"),
        (tensors | {"bn1.bias": np.ones(3)}, r"has shape \(3,\), not \(64,\)"),
    ):
        safetensors.numpy.save_file(changed, tmp_path / "model.safetensors")
        with pytest.raises(UserError, match=message):
            load("resnet18_imagenet", tmp_path)


def test_missing_and_damaged_weights_are_errors(tmp_path):
    with pytest.raises(UserError, match=r"there is no model\.safetensors"):
        load("dinov2_small", tmp_path)
    (tmp_path / "model.safetensors").write_text("version https://git-lfs")
    with pytest.raises(UserError, match="is damaged or is not dinov2_small"):
        load("dinov2_small", tmp_path)


@pytest.mark.slow
def test_a_failed_download_stops_the_run_before_it_starts(server, tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
    environment |= {"HF_ENDPOINT": server[1], "HF_HOME": str(tmp_path / "hub")}
    flags = ["--config=quickstart", "--config.encoders.main.network=dinov2_small"]
    command = [sys.executable, "-m", "fscil_jax", "run", *flags]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot download facebook/dinov2-small" in done.stderr
    assert not (tmp_path / "runs").exists()
