"""`network=hf:<repository>` and folders: files, downloads, runs and saved models."""

import dataclasses
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
import zlib

import chex
import jax
import jax.numpy as jnp
import numpy as np
import photos
import pytest
import safetensors.numpy
import toy
from fixtures import repositories

import fscil_jax as fscil
from fscil_jax import runner
from fscil_jax.errors import UserError
from fscil_jax.methods.prototype import Prototype
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.models.network_config import NetworkConfig
from fscil_jax.models.networks import NETWORKS
from fscil_jax.storage import initial, pretrained

COMMIT = "0123456789" * 4


def load(network, weights=""):
    settings = EncoderSettings(str(network), str(weights), stages=())
    return initial.encoder(settings, None, (), seed=0)


def experiment(encoder, method=Prototype()):  # noqa: B008
    return dataclasses.replace(
        toy.EXPERIMENT,
        encoders={"main": encoder},
        methods={"prototype": method},
        method="prototype",
        train=dataclasses.replace(toy.EXPERIMENT.train, epochs=1),
        draws=0,
    )


@pytest.fixture
def folder(tmp_path):
    return repositories.write("siglip_vision", tmp_path / "network")


@pytest.fixture
def tensors(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def test_a_folder_its_file_and_a_local_copy_give_one_network(folder):
    file, expected = folder / "model.safetensors", load(folder).variables
    for arguments in ([f"hf:{folder}"], [file], ["hf:no/such", folder], ["hf:no/such@v1", file]):
        chex.assert_trees_all_equal(load(*arguments).variables, expected)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_files_load_as_float32(folder, tensors, dtype):
    expected = jax.tree.map(lambda x: np.float32(x.astype(dtype)), load(folder).variables)
    halved = {name: x.astype(dtype) for name, x in tensors.items()}
    safetensors.numpy.save_file(halved, folder / "model.safetensors")
    chex.assert_trees_all_equal(load(folder).variables, expected, strict=True)


def test_shards_and_a_joint_processor_file_are_read(folder, tensors):
    expected, shards = load(folder), {name: f"{len(name) % 2}.safetensors" for name in tensors}
    for shard in set(shards.values()):
        part = {name: x for name, x in tensors.items() if shards[name] == shard}
        safetensors.numpy.save_file(part, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    joint = {"image_processor": json.loads((folder / "preprocessor_config.json").read_text())}
    (folder / "processor_config.json").write_text(json.dumps(joint))
    for name in ("model.safetensors", "preprocessor_config.json"):
        (folder / name).unlink()
    chex.assert_trees_all_equal(load(folder).variables, expected.variables)
    assert load(folder).module.preprocessing == expected.module.preprocessing
    (folder / "1.safetensors").unlink()
    with pytest.raises(UserError, match="lacks some of the 2 shards"):
        load(folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("head.probe", lambda x: x.astype(np.int8), "is I8; only F16"),
        ("position_embedding.weight", lambda x: x[1:], "15 positions of patches are not a square"),
        ("0.self_attn.k_proj.weight", lambda x: x[:, :5].copy(), "other shapes"),
    ],
    ids=["integers", "positions", "shape"],
)
def test_wrong_tensors_are_errors(folder, tensors, name, change, message):
    changed = {key: change(x) if key.endswith(name) else x for key, x in tensors.items()}
    safetensors.numpy.save_file(changed, folder / "model.safetensors")
    with pytest.raises(UserError, match=message):
        load(folder)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config.json", None, "there is no config.json in"),
        ("config.json", "{", "cannot read .* as JSON"),
        ("config.json", "[]", "must be a JSON object"),
        ("config.json", '{"model_type": "swin"}', "'swin'; supported are .*siglip"),
        ("preprocessor_config.json", None, "has no preprocessor_config.json"),
        ("model.safetensors", None, "there is no model.safetensors .*save_pretrained"),
    ],
)
def test_a_faulty_folder_stops_a_run_before_it_looks_for_data(folder, file, text, message):
    (folder / file).unlink() if text is None else (folder / file).write_text(text)
    plan = experiment(EncoderSettings(str(folder)))
    plan = dataclasses.replace(plan, data=dataclasses.replace(plan.data, name="folder:/absent"))
    with pytest.raises(UserError, match=message):
        plan.prepare(folder)


def test_pickles_are_refused_with_the_way_to_convert_them(folder, tmp_path):
    (file := folder / "weights.pth").write_bytes(b"")
    for arguments in ([file], [folder, file], ["dinov2_small", file], ["resnet50", file]):
        with pytest.raises(UserError, match=r"only safetensors files are read.*save_for_hf"):
            load(*arguments)
    with pytest.raises(UserError, match="only safetensors files are read"):
        fscil.fit(photos.write(tmp_path / "photos", ["red"]), encoder=file)


def test_names_views_and_sizes_are_checked(folder):
    with pytest.raises(UserError, match=r"encoders\.main\.network must be one of .* hf:<repos"):
        experiment(EncoderSettings("timm/resnet50.a1_in1k"))
    for name in ("hf:", "hf:/absent", "hf:a/b/c"):
        with pytest.raises(UserError, match="there is no folder"):
            load(name)
    with pytest.raises(UserError, match=r"config\.methods\.prototype\.view must be one of block1"):
        experiment(EncoderSettings(str(folder)), Prototype("stage1")).prepare(folder)
    with pytest.raises(UserError, match="size must be a multiple of the patch size, 8"):
        experiment(EncoderSettings(str(folder), size=20)).prepare(folder)


def test_a_photo_model_answers_and_exports_without_its_source(folder, tmp_path):
    pictures = photos.write(tmp_path / "photos", ["red", "green"])
    model = fscil.fit(pictures, encoder=folder, method="prototype")
    fscil.save(model, tmp_path / "model")
    with pytest.raises(UserError, match="is a saved model; give it as weights"):
        load(tmp_path / "model")
    shutil.rmtree(folder)
    opened = fscil.load(tmp_path / "model")
    assert opened.encoders["main"].module == model.encoders["main"].module
    assert fscil.describe(opened)["encoders"]["main"]["weights"] == str(folder)
    fscil.export(opened, tmp_path / "model.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    pixels = np.zeros((2, 36, 36, 3), np.uint8)
    pixels[0, ..., 0] = pixels[1, ..., 1] = 200
    best = np.argmax(exported.call(pixels)["scores"], 1)
    assert [opened.classes[row] for row in best] == ["red", "green"]


@pytest.mark.slow
def test_a_run_fine_tunes_and_its_model_starts_another_without_the_source(tmp_path):
    folder = repositories.write("timm_siglip", tmp_path / "snapshots" / COMMIT)
    settings, first = EncoderSettings("hf:some/name", str(folder)), load(folder).variables
    results = runner.run(experiment(settings), tmp_path / "run", tmp_path)["encoders"]["main"]
    assert (results["revision"], results["configuration"]["registers"]) == (COMMIT, 1)
    shutil.rmtree(folder)
    later = dataclasses.replace(settings, weights=str(tmp_path / "run/model"), stages=())
    experiment(later).prepare(tmp_path)
    module, variables, _ = initial.encoder(later, None, (), seed=0)
    assert pretrained.describe(module) == results | {"weights": later.weights}
    moved = jax.tree.map(np.array_equal, variables["params"]["network"], first["params"]["network"])
    assert not any(jax.tree.leaves(moved))


def test_a_vit_that_was_saved_with_the_field_clip_is_clip():
    fields = {"width": 768, "patch": 16, "epsilon": 1e-5, "depth": 12}
    for name, changes in (
        ("clip_b16", {"clip": True}),
        ("vit_b16", {"clip": False, "epsilon": 1e-12}),
    ):
        config = NetworkConfig.from_dict(name, {"family": "vit", "fields": fields | changes})
        assert config.module == NETWORKS[name].module


@pytest.fixture
def hub(tmp_path):
    """A stand-in for the Hub, whose repository a/b is the folder `tmp_path / "a/b"`."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            name, _, rest = self.path[1:].partition("/resolve/")
            revision, _, file = rest.partition("/")
            path = tmp_path / name / file
            is_there = revision in ("main", "v1", COMMIT) and path.is_file()
            body = path.read_bytes() if is_there else b""
            asked.append(self.path)
            self.send_response(200 if is_there else 404)
            if revision in ("main", "v1", COMMIT):
                self.send_header("X-Repo-Commit", COMMIT)
                self.send_header(
                    "X-Error-Code", "" if is_there or "hidden" in name else "EntryNotFound"
                )
            else:
                self.send_header("X-Error-Code", "RevisionNotFound")
            self.send_header("ETag", f'"{zlib.crc32(body):x}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


# The hub's client reads its address once, on import, so it runs in a process of its own.
CLIENT = """
import sys
from fscil_jax.errors import UserError
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.storage import initial, pretrained

for name in sys.stdin:
    try:
        encoder = initial.encoder(EncoderSettings(name.strip(), stages=()), None, (), seed=0)
        print(pretrained.describe(encoder.module)["weights"], flush=True)
    except UserError as error:
        print(error, flush=True)
"""


@pytest.mark.slow
def test_a_repository_is_downloaded_once_at_one_commit(hub, tmp_path):
    (address, asked), source = hub, repositories.write("vit", tmp_path / "some/vit")
    pickled = shutil.copytree(source, tmp_path / "some/pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    shutil.copytree(pickled, tmp_path / "some/hidden")  # As a mirror may, it gives no reason.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
    environment |= {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "cache")}
    environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLIENT], env=environment, **pipes) as client:

        def answer(name):
            asked.clear()
            print(name, file=client.stdin, flush=True)
            return client.stdout.readline().strip()

        assert answer("hf:some/vit") == f"some/vit@{COMMIT}"
        assert f"/some/vit/resolve/{COMMIT}/model.safetensors" in asked
        for again in ("hf:some/vit", f"hf:some/vit@{COMMIT}"):
            assert (answer(again), asked) == (f"some/vit@{COMMIT}", [])
        assert answer("hf:some/vit@v1") == f"some/vit@{COMMIT}"
        assert "cannot download some/vit (RevisionNotFoundError" in answer("hf:some/vit@v2")
        assert "only safetensors files are read" in answer("hf:some/pickled")
        assert not [path for path in asked if path.endswith(".bin")]
        assert "It may have no such file: only safetensors" in answer("hf:some/hidden")
