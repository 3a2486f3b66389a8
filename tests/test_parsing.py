"""Networks that a repository's own files describe, against PyTorch's stored outputs."""

import copy
import functools
import json

import jax
import numpy as np
import pytest
from fixtures import repositories
from fixtures.pretrained import picture

from fscil_jax import embedding
from fscil_jax.data import pictures
from fscil_jax.errors import UserError
from fscil_jax.models import parsing
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.models.parsing import timm
from fscil_jax.models.preprocessing import CLIP_MEAN, CLIP_STD, HALVES, Preprocessing
from fscil_jax.storage import initial

CASES = repositories.cases()


def parsed(case, path="", value=None):
    """Parses a case, with one entry replaced, such as "config/model_args/depth"."""
    files = {name[:-5]: copy.deepcopy(file) for name, file in CASES[case]["files"].items()}
    *sections, key = path.split("/")
    functools.reduce(dict.get, sections, files)[key] = value
    return parsing.parse(files["config"], lambda: files["preprocessor_config"])


@pytest.mark.parametrize("case", CASES)
def test_views_equal_pytorchs_from_the_same_files_and_picture(case, tmp_path):
    with np.load(repositories.VIEWS) as stored:
        expected = {k.split("/")[1]: stored[k] for k in stored if k.startswith(f"{case}/")}
    folder, size = repositories.write(case, tmp_path), CASES[case].get("size", 0)
    settings = EncoderSettings(str(folder), size=size, stages=(), views=tuple(expected))
    module, variables, _ = initial.encoder(settings, None, (), seed=0)
    pixels = pictures.prepare(picture(), module.preprocessing, module.preprocessing.size)
    embed = functools.partial(embedding.embed_batch, module)
    quickly = {"xla_backend_optimization_level": 0}  # Compiling takes longer than running.
    actual = jax.jit(embed, compiler_options=quickly)(variables, pixels[None])
    errors = {
        view: np.linalg.norm(np.asarray(actual[view])[0] - vector) / np.linalg.norm(vector)
        for view, vector in expected.items()
    }
    assert errors == pytest.approx(dict.fromkeys(actual, 0), abs=1e-5)


def test_each_of_timms_names_is_refused_or_means_what_it_means_to_timm():
    usual = {"patch_size": 16, "mlp_ratio": 4, "base_width": 64}

    def complete(arguments):
        whole = usual | json.loads(json.dumps(arguments))
        return whole | {"init_values": bool(whole.get("init_values"))}  # The file has the values.

    names = json.loads(repositories.TIMM_NAMES.read_text())
    ours = {name: complete(found) for name in names if (found := timm.arguments_of(name))}
    assert ours == {name: complete(names[name]) for name in ours}
    assert len(ours) > 100


@pytest.mark.parametrize(
    ("case", "path", "value"),
    [
        ("timm_resnet", "config/architecture", "resnet50d"),
        ("timm_resnet", "config/architecture", "convnext_tiny"),
        ("timm_resnet", "config/model_args/stem_type", "deep"),
        ("timm_resnet", "config/model_args/output_stride", 16),
        ("timm_resnet", "config/model_args/aa_layer", "blur"),
        ("timm_resnet", "config/model_args/layers", [2, 2]),
        ("timm_resnet", "config/global_pool", "max"),
        ("timm_resnet", "config/pretrained_cfg/crop_mode", "border"),
        ("timm_resnet", "config/pretrained_cfg/crop_pct", 1.15),
        ("timm_resnet", "config/pretrained_cfg/input_size", [3, 32, 48]),
        ("timm_resnet", "config/pretrained_cfg/std", [1, 0, 1]),
        ("timm_vit", "config/architecture", ["vit"]),
        ("timm_vit", "config/model_args/qk_norm", True),
        ("timm_vit", "config/model_args/act_layer", "silu"),
        ("timm_vit", "config/model_args/norm_layer", "rmsnorm"),
        ("timm_vit", "config/model_args/global_pool", "max"),
        ("timm_vit", "config/model_args/num_heads", 5),
        ("timm_vit", "config/model_args/depth", "two"),
        ("timm_vit", "config/model_args/patch_size", [8, 4]),
        ("timm_vit", "config/model_args", ["depth"]),
        ("timm_siglip", "config/model_args/fc_norm", True),
        ("timm_siglip", "config/model_args/pool_include_prefix", True),
        ("resnet", "config/downsample_in_bottleneck", True),
        ("resnet", "config/downsample_in_first_stage", True),
        ("resnet", "config/hidden_act", "gelu"),
        ("resnet", "config/depths", [1]),
        ("vit", "config/model_type", "swin"),
        ("vit", "config/model_type", None),
        ("vit", "config/hidden_act", "relu"),
        ("vit", "config/num_attention_heads", 5),
        ("vit", "config/patch_size", 64),
        ("vit", "config/auto_map", {"AutoModel": "modeling.Mine"}),
        ("vit", "preprocessor_config/resample", 0),
        ("vit", "preprocessor_config/do_resize", False),
        ("vit", "preprocessor_config/rescale_factor", 1 / 127.5),
        ("vit", "preprocessor_config/size", {"height": 32, "width": 48}),
        ("dinov2", "config/use_swiglu_ffn", True),
        ("dinov2", "preprocessor_config/do_center_crop", False),
        ("dinov2", "preprocessor_config/crop_size", 64),
        ("siglip", "config/vision_config/vision_use_head", False),
        ("siglip", "config/vision_config/num_channels", 1),
    ],
    ids=str,
)
def test_what_is_not_implemented_is_refused_by_name(case, path, value):
    with pytest.raises(UserError, match=path.rpartition("/")[2]):
        parsed(case, path, value)


def test_an_unknown_processor_is_refused_and_dropout_is_not():
    with pytest.raises(UserError, match="image processor is BeitImageProcessor"):
        parsed("vit", "preprocessor_config/image_processor_type", "BeitImageProcessor")
    assert parsed("timm_vit", "config/model_args/drop_path_rate", 0.1) == parsed("timm_vit")


@pytest.mark.parametrize(
    ("kind", "processor", "expected"),
    [
        ("vit", {"size": 384}, Preprocessing(384, 384, HALVES, HALVES, "bilinear", "stretch")),
        (
            "clip",
            {"feature_extractor_type": "CLIPFeatureExtractor", "size": 336, "crop_size": 336},
            Preprocessing(336, 336, CLIP_MEAN, CLIP_STD, "bicubic", "crop_down"),
        ),
        (
            "resnet",
            {"do_normalize": False},
            Preprocessing(384, 384, (0, 0, 0), (1, 1, 1), "bicubic", "stretch"),
        ),
    ],
    ids=["vit", "clip", "resnet"],
)
def test_early_processor_files_give_a_size_as_one_number(kind, processor, expected):
    assert parsing.parse({"model_type": kind}, lambda: processor)[2] == expected
