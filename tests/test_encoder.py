import json
import pathlib
import zlib

import flax.linen as nn
import jax
import numpy as np
import pytest
import reference
from flax import traverse_util
from PIL import Image

from fscil_jax import embedding, hardware
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen
from fscil_jax.models.layers import ConvNorm, he_normal, max_pool
from fscil_jax.models.networks import NETWORKS
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.models.vit import ViT

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).integers(256, size=(5, 16, 16, 3), dtype=np.uint8)


def encoder(size=16, **settings):
    return Encoder(
        EncoderSettings(**settings), Preprocessing(size, size, (0.5,) * 3, (0.2,) * 3), 7
    )


@pytest.fixture(scope="module")
def variables():
    return jax.jit(encoder(network="tiny").init)(KEY, IMAGES)


@pytest.mark.parametrize(
    ("network", "size", "parameters", "width"),
    [
        # The well-known totals, less their classifiers.
        ("resnet18_224", 224, 11_689_512 - 513_000, 512),
        ("resnet18", 32, 11_173_962 - 5_130, 512),
        ("resnet50", 224, 25_557_032 - 2_049_000, 2048),
        ("resnet101", 224, 44_549_160 - 2_049_000, 2048),
        ("resnet12", 84, 12_424_320, 640),
        ("vit_b16", 224, 86_567_656 - 769_000, 768),
        ("resnet20", 32, 272_474 - 650, 64),
    ],
)
def test_networks_have_their_published_size(network, size, parameters, width):
    module, images = encoder(size, network=network), np.zeros((2, size, size, 3), np.uint8)
    views, shapes = jax.eval_shape(lambda: module.init_with_output(KEY, images, method="embed"))
    assert sum(x.size for x in jax.tree.leaves(shapes["params"]["network"])) == parameters
    assert views["last"].shape == (2, width)


def test_a_kernel_has_the_values_that_flax_draws():
    expected = nn.initializers.variance_scaling(2.0, "fan_out", "normal")(KEY, (3, 2, 5, 7))
    np.testing.assert_allclose(he_normal(KEY, (3, 2, 5, 7)), expected, rtol=1e-6)


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("pool", [True, False])
def test_batch_norm_equals_numpy(train, pool):
    layer, x = ConvNorm(4, size=1, pool=pool), np.float32(IMAGES[:, :15] / 255)
    variables = reference.randomised(layer.init(KEY, x, False))
    params, stored = variables["params"], variables["batch_stats"]
    stored["variance"] = np.abs(stored["variance"])
    actual, updated = layer.apply(variables, x, train, mutable="batch_stats")
    y = x @ params["kernel"][0, 0]
    if pool:
        y = y[:, :14].reshape(5, 7, 2, 8, 2, 4).max((2, 4))
    batch = {"mean": y.mean((0, 1, 2)), "variance": y.var((0, 1, 2))}
    used = batch if train else stored
    expected = (y - used["mean"]) / np.sqrt(used["variance"] + 1e-5)
    np.testing.assert_allclose(actual, expected * params["scale"] + params["bias"], atol=1e-4)
    for name, value in updated["batch_stats"].items():
        np.testing.assert_allclose(value, 0.9 * stored[name] + 0.1 * used[name], atol=1e-5)


@pytest.mark.parametrize("head", ["linear", "cosine"])
def test_heads(variables, head):
    module = encoder(network="tiny", head=head, scale=3.0)
    features = np.asarray(module.apply(variables, IMAGES, method="embed")["last"])
    weights = np.asarray(variables["params"]["classifier"])
    cosines = reference.unit(features) @ reference.unit(weights).T
    expected = 3 * cosines if head == "cosine" else features @ weights.T
    np.testing.assert_allclose(module.apply(variables, IMAGES), expected, atol=1e-5)


def test_a_flip_view_is_the_mean_of_both_mirrorings(variables):
    module = encoder(network="tiny", views=("last", "stage1", "stage1_flip"))
    plain, mirrored = (
        module.apply(variables, x, method="embed") for x in (IMAGES, IMAGES[:, :, ::-1])
    )
    expected = (plain["stage1"] + mirrored["stage1"]) / 2
    np.testing.assert_allclose(plain["stage1_flip"], expected, atol=1e-6)
    assert not np.allclose(plain["stage1"], expected, atol=1e-4)


def test_a_crops_view_adds_four_enlarged_corners(variables):
    module = encoder(network="tiny", views=("stack", "stack_crops"))

    def enlarged(corner):
        planes = np.float32(corner).transpose(0, 3, 1, 2).reshape(-1, 14, 14)
        large = [Image.fromarray(plane).resize((16, 16), Image.BILINEAR) for plane in planes]
        return np.reshape(large, (-1, 3, 16, 16)).transpose(0, 2, 3, 1)

    kept = [IMAGES[:, :14, :14], IMAGES[:, 2:, 2:]]
    mirrored = [IMAGES[:, :14, 2:][:, :, ::-1], IMAGES[:, 2:, :14][:, :, ::-1]]
    six = [IMAGES, IMAGES[:, :, ::-1], *map(enlarged, kept + mirrored)]
    views = jax.jit(lambda x: module.apply(variables, x, method="embed"))(np.concatenate(six))
    expected = views["stack"].reshape(6, len(IMAGES), -1).mean(0)
    np.testing.assert_allclose(views["stack_crops"][: len(IMAGES)], expected, atol=1e-5)


def test_a_shifts_view_adds_four_diagonal_shifts(variables):
    module = encoder(network="tiny", views=("stack", "stack_shifts"))
    padded = np.pad(IMAGES, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    kept = [padded[:, :16, :16], padded[:, 2:, 2:]]
    mirrored = [x[:, :, ::-1] for x in (IMAGES, padded[:, :16, 2:], padded[:, 2:, :16])]
    six = np.concatenate([IMAGES, *kept, *mirrored])
    views = jax.jit(lambda x: module.apply(variables, x, method="embed"))(six)
    expected = views["stack"].reshape(6, len(IMAGES), -1).mean(0)
    np.testing.assert_allclose(views["stack_shifts"][: len(IMAGES)], expected, atol=1e-5)


def test_joined_layers_are_side_by_side_at_length_one(variables):
    module = encoder(network="tiny", views=("last", "stage1", "last+stage1"))
    views = module.apply(variables, IMAGES, method="embed")
    expected = np.hstack([reference.unit(np.asarray(views[name])) for name in ("last", "stage1")])
    np.testing.assert_allclose(views["last+stage1"], expected, atol=1e-6)


def test_a_vits_centre_is_its_middle_patches_and_stays_out_of_the_stack(monkeypatch):
    network = NETWORKS["dinov2_small"]._replace(module=ViT(64, 4, 1e-6, depth=1), published=None)
    monkeypatch.setitem(NETWORKS, "vit", network)
    module = encoder(network="vit", stages=(), views=("centre", "stack", "patches+last"))
    variables = jax.jit(module.initial)(KEY)
    variables["params"]["network"]["blocks"]["mix"]["kernel"] *= 0  # No token sees another.
    embed = jax.jit(lambda images: module.apply(variables, images, method="embed"))
    views, is_read = embed(IMAGES), np.zeros((4, 4), bool)
    for row, column in np.ndindex(4, 4):
        changed = IMAGES.copy()
        changed[:, 4 * row, 4 * column] += 128
        is_read[row, column] = not np.allclose(embed(changed)["centre"], views["centre"])
    np.testing.assert_array_equal(is_read, np.pad(np.ones((2, 2), bool), 1))
    np.testing.assert_allclose(views["stack"], views["patches+last"], atol=1e-6)


def test_only_the_last_layer_has_the_classifier(variables):
    frozen = Frozen(encoder(network="tiny"), variables)
    views = ["last", "last_flip", "main/last_crops", "stack_crops", "stage1", "last+stage1"]
    assert [view for view in views if frozen.classifier(view) is not None] == views[:3]


def test_fast_embedding_is_close_to_float32_and_treats_each_image_alone(variables):
    module = encoder(network="tiny")
    embed = embedding.embedder(Frozen(module, variables), hardware.detect())
    expected = module.apply(variables, IMAGES, method="embed")["last"]
    many = embed(np.tile(IMAGES, (500, 1, 1, 1)))["last"]
    np.testing.assert_allclose(many[-5:], expected, atol=0.02 * np.abs(expected).max())
    np.testing.assert_allclose(embed(IMAGES[3:4])["last"][0], many[3], atol=1e-3)


@pytest.mark.parametrize("size", [15, 16])
def test_max_pool_equals_flaxs(size):
    x = IMAGES[:, :size, :size] - np.float32(300)
    np.testing.assert_array_equal(max_pool(x), nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))))


@pytest.mark.parametrize("network", NETWORKS)
def test_networks_keep_the_variables_that_saved_models_hold(network):
    """A change here needs a migration of format 1."""
    module = encoder(224, network=network, stages=())
    shapes = traverse_util.flatten_dict(jax.eval_shape(module.initial, KEY), sep="/")
    layout = repr(
        [sorted((path, x.shape) for path, x in shapes.items()), NETWORKS[network].module.layers]
    )
    saved = json.loads(
        (pathlib.Path(__file__).parent / "fixtures/format1/networks.json").read_text()
    )
    assert zlib.crc32(layout.encode()) == saved[network]
