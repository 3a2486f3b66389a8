"""The rows of the benchmark: settings, and the arrays that every contender starts from."""

import dataclasses
import functools
import platform
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util
from sklearn import datasets

from benchmarks import photos, product
from benchmarks.worker import RUNTIMES
from fscil_jax.api import encoders
from fscil_jax.methods import METHODS
from fscil_jax.methods.whitening import whitening
from fscil_jax.models.networks import NETWORKS
from fscil_jax.runner.analyses.cost import multiply_adds
from fscil_jax.training import episodes
from fscil_jax.training.supervised import Recipe

Inputs = tuple[dict[str, Any], dict[str, np.ndarray]]


class Case(NamedTuple):
    """A row. `inputs` returns a JSON spec, which names the job and counts its work, and arrays."""

    title: str
    unit: str
    inputs: Callable[[], Inputs]
    rivals: tuple[str, ...] = ("stock", "tuned")  # "bare" is the product's step under `jax.jit`.
    environment: Mapping[str, str] = types.MappingProxyType({})


_AVX2_ONLY = {
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


def cases(accelerator: bool) -> dict[str, Case]:
    """Returns the rows by name, sized so that a round takes seconds on this kind of device."""
    more, partial = 16 if accelerator else 1, functools.partial
    per_class = 100 if accelerator else 10
    in_float32 = partial(_train, "resnet18", 8 * more, precision="float32")
    rows = {
        "train_resnet18": Case(
            "Training, ResNet-18, 32 px", "images", partial(_train, "resnet18", 8 * more)
        ),
        "train_float32": Case("The same in float32", "images", in_float32),
        "train_avx2": Case(
            "The same in float32, AVX2 only", "images", in_float32, environment=_AVX2_ONLY
        ),
        "train_portable": Case(
            "The same in float32, `matmul` path", "images", partial(in_float32, path="matmul")
        ),
        "train_resnet12": Case(
            "Training, ResNet-12, 32 px", "images", partial(_train, "resnet12", 4 * more)
        ),
        "train_small": Case(
            "Training, small network", "images", partial(_train, "small", 32 * more)
        ),
        "train_plain": Case(
            "Training, a plain `nn.Conv` network, float32",
            "images",
            partial(_train, "plain", 96 * more, precision="float32"),
            ("stock", "tuned", "bare"),
        ),
        "embed_32": Case(
            "Embedding, ResNet-18, 32 px", "images", partial(_embed, "resnet18", 32, 1024 * more)
        ),
        "embed_224": Case(
            "Embedding, ResNet-18, 224 px",
            "images",
            partial(_embed, "resnet18_224", 224, 256 * more),
            ("stock", "tuned", *(() if accelerator else RUNTIMES[:3])),
        ),
        "embed_vit": Case(
            "Embedding, DINOv2-small, 224 px",
            "images",
            partial(_embed, "dinov2_small", 224, 64 * more),
        ),
        "biag": Case("Generator training, `biag`", "episodes", partial(_generator, "biag", 50)),
        "biag_literal": Case(
            "Generator training, `biag_literal`",
            "episodes",
            partial(_generator, "biag_literal", 50),
        ),
        "sessions": Case(
            "All sessions from images", "runs", partial(_sessions, per_class, False), ("stock",)
        ),
        "sessions_cached": Case(
            "The same, twins that embed once", "runs", partial(_sessions, per_class, True)
        ),
        "draws": Case("100 draws of all sessions", "runs", _draws, ()),
    }
    if accelerator or platform.machine() != "x86_64":
        del rows["train_avx2"], rows["train_portable"]
    return rows if accelerator else rows | _photo_cases()


def _photo_cases() -> dict[str, Case]:
    ways = {
        "many": ("`predict` of many images", 64, ("tuned", *RUNTIMES)),
        "alone": ("`predict` of one image", 40, ("tuned", *RUNTIMES)),
        "files": ("`predict` of 12-megapixel JPEGs", 32, ("tuned",)),
    }
    return {
        f"{name}_{given}": Case(
            f"{title}, `{encoder}`",
            "images",
            functools.partial(_photos, encoder, given, count // slower),
            rivals,
        )
        for given, (title, count, rivals) in ways.items()
        for name, encoder, slower in (("fast", encoders.FAST, 1), ("default", encoders.DEFAULT, 2))
    }


def _images(count: int, size: int) -> np.ndarray:
    return np.random.default_rng(count).integers(256, size=(count, size, size, 3), dtype=np.uint8)


def _flat(prefix: str, tree: Any) -> dict[str, np.ndarray]:
    return traverse_util.flatten_dict({prefix: jax.device_get(tree)}, sep="/")


@functools.cache
def _network(network: str, size: int) -> tuple[dict[str, Any], dict[str, np.ndarray], float]:
    """Returns a network's spec, its initial variables and the FLOPs of one image."""
    stages = list(NETWORKS[network].module.layers)
    spec = {"network": network, "size": size, "stages": stages}
    spec |= {"mean": (0.507, 0.487, 0.441), "std": (0.267, 0.256, 0.276)}
    module, image = product.encoder(spec), _images(1, size)
    variables = jax.jit(module.init)(jax.random.key(0), image)
    if network.startswith("dinov2"):  # XLA's count takes a scan's body once.
        flops = 2 * multiply_adds(module.apply, variables, image)
    else:  # It leaves out products with padding, which a convolution can skip.
        flops = jax.jit(module.apply).lower(variables, image).compile().cost_analysis()["flops"]
    return spec, _flat("encoder", variables), flops


def _train(network: str, steps: int, precision: str = "auto", path: str = "") -> Inputs:
    spec, variables, flops = _network(network, 32)
    recipe = Recipe()
    count = steps * recipe.batch_size
    work = {"job": "train", "work": count, "flops": 3 * flops * count}
    work |= {"precision": precision, "path": path}
    arrays = {"images": _images(count, 32), "labels": np.arange(count) % 60}
    return spec | work | {"recipe": dataclasses.asdict(recipe)}, variables | arrays


def _embed(network: str, size: int, count: int) -> Inputs:
    spec, variables, flops = _network(network, size)
    work = {"job": "embed", "work": count, "flops": flops * count, "runtime_batch": 4}
    return spec | work, variables | {"images": _images(count, size)}


def _photos(encoder: str, given: str, count: int) -> Inputs:
    """Returns pretrained weights and crops of real photos, on which rounding's cost shows."""
    rng, scenes = np.random.default_rng(0), datasets.load_sample_images().images
    corners = enumerate(rng.integers(200, size=(count, 2)) * [1, 2])
    arrays = {
        "images": np.stack([scenes[2 * i // count][y:, x:][:224, :224] for i, (y, x) in corners])
    }
    arrays["jpeg"] = np.frombuffer(photos.jpeg(4000, 3000, quality=92), np.uint8)
    parts = {}
    for name, (module, variables, _) in product.photo_model(encoder).encoders.items():
        parts[name] = {
            "network": module.settings.network,
            **dataclasses.asdict(module.preprocessing),
        }
        arrays |= _flat(f"{name}/encoder", variables)
    spec = {"job": "photos", "work": count, "encoder": encoder, "given": given, "runtime_batch": 1}
    return spec | {"encoders": parts}, arrays


def _base(kind: str) -> dict[str, np.ndarray]:
    """Returns features of CIFAR-100's shape, and generator parameters with no gate at zero."""
    rng = np.random.default_rng(0)
    labels = np.arange(60).repeat(500)
    centres = rng.standard_normal((60, 512), np.float32)
    features = np.abs(centres[labels] + rng.standard_normal((len(labels), 512), np.float32))
    arrays = {"features": features, "labels": labels, "classifier": centres}
    task = METHODS[kind]().task(jax.random.key(0), product.base(arrays))
    params = jax.device_get(jax.jit(task.init)().variables["params"])
    params = jax.tree.map(lambda x: np.float32(x + rng.normal(0, 0.01, x.shape)), params)
    return arrays | _flat("generator", params)


def _generator(kind: str, steps: int) -> Inputs:
    """Draws the product's own episodes ahead of time, for the twins to replay."""
    method, arrays = METHODS[kind](steps=steps), _base(kind)
    rows = episodes.by_class(np.arange(len(arrays["labels"])), arrays["labels"], 60)

    def episode(key: jax.Array) -> dict[str, jax.Array]:
        split_key, shots_key = jax.random.split(key)
        new, is_old = episodes.pseudo_split(split_key, 60, 5)
        shots = episodes.sample(shots_key, rows, new, 5)
        return {"new": new, "old": jax.numpy.flatnonzero(is_old, size=55), "shots": shots}

    def step(number: jax.Array) -> dict[str, jax.Array]:
        step_key, keys = episodes.step_keys(jax.random.key(0), number, method.episodes)
        queries = episodes.sample(step_key, rows, np.arange(60), getattr(method, "queries", 1))
        return {"queries": queries, **jax.vmap(episode)(keys)}

    spec = {"job": "generator", "work": steps * method.episodes, "kind": kind}
    drawn = jax.device_get(jax.jit(jax.vmap(step))(np.arange(steps)))
    return spec | {"method": dataclasses.asdict(method)}, arrays | drawn


def _sessions(per_class: int, cache: bool) -> Inputs:
    spec, variables, _ = _network("resnet18", 32)
    work = {"job": "sessions", "work": 1, "cache": cache}
    method = {"kind": "biag", "method": dataclasses.asdict(METHODS["biag"]())}
    images = {"pool": _images(200, 32), "test": _images(100 * per_class, 32)}
    arrays = _base("biag")
    matrix = whitening(product.base(arrays), method["method"]["whitening"])
    return spec | work | method, variables | images | arrays | {"whitening": np.asarray(matrix)}


def _draws() -> Inputs:
    return {"job": "draws", "work": 1}, _base("biag")
