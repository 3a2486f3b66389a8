"""Every layout of published checkpoints and every view, against PyTorch's stored outputs."""

import json

import numpy as np
import pytest
import safetensors.numpy
from fixtures import layouts
from fixtures import pretrained as real

from fscil_jax import embedding, hardware
from fscil_jax.data import pictures
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.models.networks import NETWORKS
from fscil_jax.storage import initial

SMALL_RESNET = {"widths": layouts.RESNET_WIDTHS, "blocks": layouts.RESNET_BLOCKS}
SMALL_VIT = {"width": layouts.WIDTH, "depth": layouts.DEPTH}
RESNET_VIEWS = ("stage1", "stage2", "stage3", "last", "stack")
VIT_VIEWS = ("block2", "block3", "block4", "patches", "last", "stack", "centre", "last+centre")


def load(network, views, weights="", size=0):
    settings = EncoderSettings(network, str(weights), size=size, stages=(), views=views)
    return initial.encoder(settings, None, (), seed=0)


def assert_views_equal(encoder, pixels, expected, tolerance):
    actual = embedding.embedder(encoder, hardware.Hardware())(pixels[None])
    errors = {
        view: np.linalg.norm(actual[view][0] - vector) / np.linalg.norm(vector)
        for view, vector in expected.items()
    }
    assert errors == pytest.approx(dict.fromkeys(actual, 0), abs=tolerance)


@pytest.mark.parametrize(
    ("case", "network", "changes", "views"),
    [
        ("resnet", "resnet18_imagenet", SMALL_RESNET, RESNET_VIEWS),
        ("dinov2", "dinov2_small", SMALL_VIT, VIT_VIEWS),
        ("vit_pooler", "vit_b16_in21k", SMALL_VIT, VIT_VIEWS),
        ("vit_classifier", "vit_b16", SMALL_VIT, VIT_VIEWS),
        ("clip", "clip_b16", SMALL_VIT, VIT_VIEWS),
    ],
    ids=["resnet", "dinov2", "vit with a pooler", "vit with a prefix and a classifier", "clip"],
)
def test_views_equal_pytorchs_from_the_same_random_tensors(
    case, network, changes, views, monkeypatch, tmp_path
):
    # Only its size changes, so the entry's layout, epsilon and pixel statistics are tested too.
    entry = NETWORKS[network]
    monkeypatch.setitem(NETWORKS, "shrunk", entry._replace(module=entry.module.clone(**changes)))
    tensors = layouts.tensors(json.loads(layouts.SHAPES.read_text())[case])
    file = "open_clip_model.safetensors" if case == "clip" else "model.safetensors"
    safetensors.numpy.save_file(tensors, tmp_path / file)
    with np.load(layouts.VIEWS) as stored:
        expected = {view: stored[f"{case}/{view}"] for view in views}
    encoder = load("shrunk", views, tmp_path, layouts.SIZE)
    assert_views_equal(encoder, layouts.pixels(), expected, tolerance=2e-5)


@pytest.mark.slow
def test_dinov2s_views_equal_pytorchs_from_the_published_file(cached_weights):
    cached_weights("dinov2_small")
    views = ("block9", "block10", "block11", "patches", "stack", "centre", "last+centre")
    with np.load(real.FILE) as stored:
        expected = {view: stored[f"dinov2_small/{view}"] for view in views}
    encoder = load("dinov2_small", views)
    pixels = pictures.prepare(real.picture(), encoder.module.preprocessing, 224)
    assert_views_equal(encoder, pixels, expected, tolerance=1e-4)
