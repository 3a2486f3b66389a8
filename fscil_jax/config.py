"""An experiment as frozen dataclasses, and as the ConfigDict that flags override.

Each setting is defined once, with its default, beside the code that reads it.
"""

import dataclasses
import functools
import pathlib
import re
import runpy
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
from ml_collections import ConfigDict

from fscil_jax.data import sources
from fscil_jax.data.dataset import Dataset
from fscil_jax.data.protocol import DataSettings, Protocol, split
from fscil_jax.errors import UserError, require, require_choice, require_range
from fscil_jax.hardware import PRECISIONS
from fscil_jax.methods import METHODS, method_from_dict, method_to_dict
from fscil_jax.methods.method import Method, locate
from fscil_jax.models.encoder import EncoderSettings
from fscil_jax.training.meta import MetaRecipe, check_classes, meta_task
from fscil_jax.training.supervised import Recipe, supervised_task
from fscil_jax.training.task import Task

# Each training stage's task, and the field of `Experiment` that holds its recipe.
STAGES: dict[str, tuple[Callable[..., Task], str]] = {
    "supervised": (supervised_task, "train"),
    "meta": (meta_task, "meta"),
}
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A protocol, named encoders and named methods."""

    data: DataSettings = DataSettings()
    train: Recipe = Recipe()
    meta: MetaRecipe = MetaRecipe()
    encoders: Mapping[str, EncoderSettings] = dataclasses.field(
        default_factory=lambda: {"main": EncoderSettings()}
    )
    methods: Mapping[str, Method] = dataclasses.field(
        default_factory=lambda: {name: kind() for name, kind in METHODS.items()}
    )
    method: str = "biag"  # The one that is saved in `model/`.
    seed: int = 0  # Of training and of the draws.
    draws: int = 100  # Random draws of the shots, beside the split's own.
    precision: str = "auto"  # Of encoders: bfloat16 where the hardware has it, or "float32".

    def __post_init__(self) -> None:
        require_range(self, "seed", low=0, high=2**31 - 1)
        require_range(self, "draws", low=0)
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("method", self.method, self.methods)
        require("prototype" in self.methods, "methods must include prototype, the baseline")
        require(self.encoders, "encoders must not be empty")
        for name in (*self.encoders, *self.methods):
            require(re.fullmatch(r"\w+", name), f"names are letters, digits and _, not {name!r}")
        for name, encoder in self.encoders.items():
            for stage in encoder.stages:
                require_choice(f"encoders.{name}.stages", stage, STAGES)
        for name, method in self.methods.items():
            for owner, view in map(self.locate, jax.tree.leaves(method.views)):
                require_choice(f"methods.{name}.view's encoder", owner, self.encoders)
                self.encoders[owner].require_view(f"methods.{name}.view", view)

    def prepare(self, data_dir: pathlib.Path) -> tuple[Dataset, Protocol]:
        """Returns the checked data set and its protocol."""
        dataset = sources.load(self.data.name, data_dir)
        protocol = split(dataset, self.data)
        for encoder in self.encoders.values():
            encoder.preprocessing(dataset.preprocessing)
            if "meta" in encoder.stages:
                check_classes(self.meta, protocol.base.labels, protocol.names)
        return dataset, protocol

    def with_views(self, name: str) -> EncoderSettings:
        """Returns an encoder's settings, with the views that methods read among its own."""
        read = [self.locate(v) for m in self.methods.values() for v in jax.tree.leaves(m.views)]
        views = {*self.encoders[name].views, *(view for owner, view in read if owner == name)}
        return dataclasses.replace(self.encoders[name], views=tuple(sorted(views)))

    def locate(self, view: str) -> tuple[str, str]:
        """Returns the encoder that a method's view belongs to, and its name there."""
        return locate(view, self.encoders)

    def to_dict(self) -> dict[str, Any]:
        """Returns the settings as nested dictionaries."""
        methods = {name: method_to_dict(method) for name, method in self.methods.items()}
        return {**dataclasses.asdict(self), "methods": methods}

    def to_config(self) -> ConfigDict:
        """Returns what an experiment file's `get_config` returns."""
        return _ordered(self.to_dict())


def load(path: pathlib.Path | str) -> ConfigDict:
    """Returns what `get_config()` in an experiment's file returns."""
    try:
        config = runpy.run_path(str(path)).get("get_config", lambda: None)()
    except Exception as error:  # The file is the user's own code.
        raise UserError(f"cannot load {path}: {type(error).__name__}: {error}") from error
    require(
        isinstance(config, ConfigDict) and set(config) >= set(Experiment().to_dict()),
        f"{path} must define get_config(), which returns Experiment(...).to_config()",
    )
    return config


def flag_names(config: Any, prefix: str = "config") -> list[str]:
    """Returns the dotted name of every setting."""
    if not isinstance(config, ConfigDict):
        return [prefix]
    return [name for key, value in config.items() for name in flag_names(value, f"{prefix}.{key}")]


def from_config(config: ConfigDict) -> Experiment:
    """Returns the checked experiment. An error names the setting by its flag."""
    return from_dict(_plain(config))


def from_dict(settings: dict[str, Any]) -> Experiment:
    """The inverse of `Experiment.to_dict`."""
    fields = dict(settings)

    def section(path: str, build: Callable[..., T], fields: dict[str, Any]) -> T:
        try:
            return build(**fields)
        except UserError as error:
            raise UserError(f"{path}.{error}") from error
        except TypeError as error:  # An experiment file assigned a setting that does not exist.
            raise UserError(f"{path}: {error}") from error

    def named(key: str, build: Callable[..., T]) -> dict[str, T]:
        return {n: section(f"config.{key}.{n}", build, f) for n, f in fields.pop(key).items()}

    experiment = functools.partial(
        Experiment,
        data=section("config.data", DataSettings, fields.pop("data")),
        train=section("config.train", Recipe, fields.pop("train")),
        meta=section("config.meta", MetaRecipe, fields.pop("meta")),
        encoders=named("encoders", EncoderSettings),
        methods=named("methods", lambda **settings: method_from_dict(settings)),
    )
    return section("config", experiment, fields)


def _ordered(fields: dict[str, Any]) -> ConfigDict:
    """A ConfigDict sorts its keys unless told not to, and the first encoder is the default."""
    config = ConfigDict(sort_keys=False)
    for key, value in fields.items():
        config[key] = _ordered(value) if isinstance(value, dict) else value
    return config


def _plain(config: ConfigDict) -> dict[str, Any]:
    return {k: _plain(v) if isinstance(v, ConfigDict) else v for k, v in config.items()}
