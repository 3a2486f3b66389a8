import gc
import shutil

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st

import fscil_jax as fscil
from fscil_jax import embedding, hardware, hoisting
from fscil_jax.hardware.arithmetic import Arithmetic
from fscil_jax.models import int8
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen
from fscil_jax.models.network_config import NetworkConfig
from fscil_jax.models.preprocessing import Preprocessing
from fscil_jax.models.vit import ViT
from fscil_jax.storage import initial

IMAGES = np.random.default_rng(0).integers(256, size=(11, 16, 16, 3), dtype=np.uint8)
CPU = Arithmetic("float32", "matmul")
PRODUCT = jax.jit(int8.product)


def transformer(views, **fields):
    network = NetworkConfig(ViT(64, 4, 1e-6, depth=2, **fields))
    settings = EncoderSettings("vit", stages=(), views=views)
    module = Encoder(settings, Preprocessing(16, 16), config=network)
    rng, shapes = np.random.default_rng(0), jax.eval_shape(module.initial, jax.random.key(0))
    return module, jax.tree.map(lambda x: np.float32(rng.normal(0, 0.15, x.shape)), shapes)


def error(actual, expected):
    return (np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


def test_hoisting_moves_all_work_on_weights_alone_and_changes_no_value():
    constant = np.arange(3.0)

    @jax.jit
    def layer(x, kernel):
        return x @ jnp.tanh(kernel)

    def function(weights, x):
        kernel = weights["kernel"] * (jnp.arange(3) + constant)[None]
        jnp.cos(weights["unread"]) @ x
        return {"y": jnp.sin(layer(x, kernel)) + jnp.arange(3), "bias": weights["bias"], "one": 1.0}

    weights = {"kernel": jnp.ones((2, 3)), "bias": jnp.ones(3), "unread": jnp.ones(2)}
    x = jnp.array([1.0, -3.0])
    prepare, finish = hoisting.hoist(function, weights, x)
    prepared = prepare(weights)
    assert [array.shape for array in jax.tree.leaves(prepared)] == [(3,), (2, 3)]
    first, second = str(jax.make_jaxpr(prepare)(weights)), str(jax.make_jaxpr(finish)(prepared, x))
    found = [(name in first, name in second) for name in ("tanh", " sin", " cos")]
    assert found == [(True, False), (False, True), (False, False)]
    jax.tree.map(np.testing.assert_allclose, finish(prepared, x), function(weights, x))


@hypothesis.given(st.integers(0, 2**16), st.floats(-6, 6), st.floats(-4, 4))
def test_an_int8_product_is_within_half_a_step_of_each_factor(seed, magnitude, offset):
    rng = np.random.default_rng(seed)
    x = np.float32((rng.normal(size=(6, 32)) + offset) * 10**magnitude)
    kernel = np.float32(rng.normal(size=(32, 5)))
    x[0], x[1], x[2], kernel[:, 0] = 0, np.abs(x[1]), -np.abs(x[2]), 0
    half_row = np.ptp(np.pad(x, [(0, 0), (0, 1)]), axis=1, keepdims=True) / 506
    half_column = np.abs(kernel).max(0, keepdims=True) / 254
    bound = half_row * np.abs(kernel).sum(0) + (np.abs(x) + half_row).sum(1)[:, None] * half_column
    actual = np.asarray(PRODUCT(x, kernel))
    assert (np.abs(actual - x @ kernel) <= bound).all()
    x[3:] *= 1000
    np.testing.assert_array_equal(PRODUCT(x, kernel)[:3], actual[:3])


@pytest.mark.parametrize(
    "fields", [{"registers": 2}, {"class_token": False, "pooling": "attention"}]
)
def test_a_cpus_transformer_equals_the_scanned_one_and_in_int8_comes_close(fields):
    module, variables = transformer(("last", "centre", "patches", "block1"), **fields)
    expected = jax.jit(lambda: embedding.embed_batch(module, variables, IMAGES))()
    module = module.clone(int8=True)
    exact = embedding.Embedder(module, hardware.Hardware(CPU))(variables, IMAGES)
    embed = embedding.Embedder(module, hardware.Hardware(CPU, has_int8=True))
    rounded, alone = embed(variables, IMAGES), embed(variables, IMAGES[9:10])
    for view in expected:
        assert error(exact[view], expected[view]) < 1e-5
        assert 1e-4 < error(rounded[view], expected[view]) < 0.03
        np.testing.assert_array_equal(alone[view][0], rounded[view][9])


def test_prepared_weights_follow_the_variables_and_go_with_them():
    module, variables = transformer(("last",))
    embed = embedding.Embedder(module, hardware.Hardware(CPU))
    before, on_device = embed(variables, IMAGES)["last"], jax.tree.map(jnp.array, variables)
    variables["params"]["network"]["norm"]["bias"] += 1
    np.testing.assert_allclose(embed(variables, IMAGES)["last"], before + 1, atol=1e-5)

    gc.collect()
    arrays = len(jax.live_arrays())
    np.testing.assert_array_equal(embed(on_device, IMAGES)["last"], before)
    assert len(jax.live_arrays()) > arrays
    del on_device
    gc.collect()
    assert len(jax.live_arrays()) < arrays


def test_a_model_remembers_int8_but_a_run_that_starts_from_it_does_not(tmp_path):
    module, variables = transformer(("last",))
    lender = fscil.fit({"a": np.ones(64), "b": -np.ones(64)}, method="prototype", keep="sums")
    for name, int8_ in (("float", False), ("rounded", True)):
        encoders = {"main": Frozen(module.clone(int8=int8_), variables)}
        fscil.save(lender._replace(encoders=encoders), tmp_path / name)
        assert fscil.describe(fscil.load(tmp_path / name))["encoders"]["main"]["int8"] is int8_
    settings = EncoderSettings("vit", str(tmp_path / "rounded"), stages=())
    assert not initial.encoder(settings, None, ["a", "b"], seed=0).module.int8


def test_a_model_without_its_weights_changes_but_never_embeds_or_is_copied(colours, tmp_path):
    folder = shutil.copytree(colours, tmp_path / "model")
    light = fscil.update(folder, lambda model: fscil.remove(model, "red"), with_weights=False)
    for refused in (
        lambda: fscil.predict(light, IMAGES),
        lambda: fscil.save(light, tmp_path / "copy"),
        lambda: fscil.export(light, tmp_path / "model.jax"),
        lambda: fscil.fit({"a": IMAGES}, light),
    ):
        with pytest.raises(fscil.UserError, match="with_weights=False"):
            refused()
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    expected = fscil.predict(fscil.remove(fscil.load(colours), "red"), IMAGES)
    assert fscil.predict(fscil.load(folder), IMAGES) == expected
