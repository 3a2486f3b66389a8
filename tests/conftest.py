import functools
import http.server
import os
import pathlib
import threading

import hypothesis
import jax
import numpy as np
import photos
import pytest
import shape_checks  # noqa: F401
from stand_ins import JPEGS, stand_in

from fscil_jax import cli
from fscil_jax.data import cache as indexes
from fscil_jax.data.sources import cifar, cub, split_lists
from fscil_jax.errors import UserError
from fscil_jax.methods.method import Base
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.storage import pretrained

os.environ["HF_HUB_OFFLINE"] = "1"
# Most tests compile for longer than they compute. The quickstart's test has XLA's defaults.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")
hypothesis.settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="Processes that each kill test ends.")


@pytest.fixture(scope="session")
def kills(request):
    return request.config.getoption("kills")


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    handler = functools.partial(QuietHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield root, f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


@pytest.fixture(scope="session", autouse=True)
def stay_on_this_machine(server, tmp_path_factory, pytestconfig):
    """Downloads go to the loopback server. All workers share compiled code, in .pytest_cache."""
    folder = tmp_path_factory.mktemp("indexes")
    cache = str(pytestconfig.cache.mkdir("compiled"))
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", cache)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        patch.setattr(indexes, "_file", lambda name: folder / f"{name}.npy")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(cifar, "URL", f"{server[1]}/missing.tar.gz")
        patch.setattr(cub, "URL", f"{server[1]}/missing.tgz")
        patch.setattr(split_lists, "URL", f"{server[1]}/missing")
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = pathlib.Path(os.environ.get("FSCIL_DATA_DIR", "/nonexistent"))
    if not (any(folder.glob("cifar-100-*")) and (folder / "index_list/cifar100").is_dir()):
        pytest.skip("FSCIL_DATA_DIR does not hold CIFAR-100 and its split lists")
    return folder


@pytest.fixture(scope="session")
def cached_weights():
    def path(network):
        try:
            settings = EncoderSettings(network)
            return pretrained.weights_files(settings, pretrained.find(settings).published)[0]
        except UserError:
            pytest.skip(f"the Hugging Face cache does not hold {network}")

    return path


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """The folder of a model of three colours, which no test may change."""
    folder = photos.write(tmp_path_factory.mktemp("colours"), ["red", "green", "blue"])
    model = tmp_path_factory.mktemp("model")
    assert cli.main(["fit", str(folder), f"--model={model}", "--encoder=tiny", "--epochs=32"]) == 0
    return model


@pytest.fixture(scope="session")
def base():
    """Six base classes of ten noisy features, in no order."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(6, 8))
    labels = rng.permutation(np.arange(6).repeat(10))
    features = (centres[labels] + 0.5 * rng.normal(size=(60, 8))).astype(np.float32)
    classifier = (centres + 0.3 * rng.normal(size=(6, 8))).astype(np.float32)
    return Base(features, labels, classes=6, ways=2, shots=3, classifier=classifier)


@pytest.fixture(scope="session")
def birds(real_data, tmp_path_factory):
    root = stand_in(real_data, tmp_path_factory.mktemp("cub"), "CUB_200_2011")
    for number, line in enumerate((root / "images.txt").read_text().splitlines()):
        path = root / "images" / line.split()[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(JPEGS[number % 100 == 0])
    return root.parent
