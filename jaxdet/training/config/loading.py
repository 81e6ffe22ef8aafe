"""Making a `Config` from a YAML file and the settings that override it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict
from pydantic import ValidationError

from jaxdet.core import bundled_assets, plugins
from jaxdet.core.base_config import describe_validation_error
from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError
from jaxdet.data.reading import is_address
from jaxdet.io.yaml_file import Keys, YamlFile, is_null, read_yaml
from jaxdet.models import registry
from jaxdet.models.weights.file import read_architecture
from jaxdet.models.weights.pretrained import BACKBONES
from jaxdet.training.config.optimizer import DEFAULT, KINDS, expand_optimizer_name
from jaxdet.training.config.schema import RANDOM, Config

_PATHS = ("data", "weights", "backbone.weights")
_BACKBONE_NAMES = (RANDOM, *(pretrained.repository for pretrained in BACKBONES.values()))
_NAME = "optimizer.name"
_FACTORY = "optimizer.factory"
_LOSS_FACTORY = "loss.factory"
_SECTIONS = [key for key, value in Config().model_dump().items() if isinstance(value, dict)]


@dataclass(frozen=True)
class ConfigSource:
    """Settings, nested or with dotted keys. Those of a `file` are under `key_prefix` in it."""

    values: dict[str, Any]
    file: YamlFile | None = None
    key_prefix: Keys = ()

    def create_error(self, key: str, message: str) -> JaxdetError:
        if self.file is None:
            return JaxdetError(message)
        keys = (key,) if (*self.key_prefix, key) in self.file.lines else key.split(".")
        return self.file.create_error((*self.key_prefix, *keys), message)

    def flatten(self) -> dict[str, Any]:
        """Return the settings by dotted key. Paths in a file are resolved relative to it."""
        flat: dict[str, Any] = {}
        for name, value in self.values.items():
            if value is None or (name in _SECTIONS and is_null(value)):
                continue
            if name == "optimizer" and callable(value):
                value = {"factory": value}
            elif name == "optimizer" and isinstance(value, str):
                value = expand_optimizer_name(value)
            for key, leaf in flatten_dict({name: value}, is_leaf=_is_renaming, sep=".").items():
                if key in flat:
                    raise self.create_error(key, f"'{key}' is given twice")
                flat[key] = leaf
        if isinstance(flat.get(_NAME), str):
            name = flat.pop(_NAME)
            flat |= {} if is_null(name) else {_NAME: name.lower()}
        if _FACTORY in flat:
            flat.setdefault(_NAME, "custom")
        directory = self.file.path.parent if self.file else Path()
        return {key: _resolve_setting(key, value, directory) for key, value in flat.items()}


def _resolve_setting(key: str, value: Any, directory: Path) -> Any:
    """Return `value` with any path or code reference in it resolved against `directory`."""
    if key in (_FACTORY, _LOSS_FACTORY) and isinstance(value, str):
        return plugins.resolve_reference(directory, value)
    if key == "model" and (callable(value) or isinstance(value, str)):
        return registry.register_model(value, directory)
    if key not in _PATHS or not isinstance(value, str | os.PathLike) or is_null(value):
        return value
    if key == "backbone.weights" and value in _BACKBONE_NAMES:
        return value
    if key == "data" and is_address(value):
        return value
    if key == "weights":
        return str(bundled_assets.resolve_model_path(value, directory))
    return str(directory / Path(value).expanduser())


def _is_renaming(keys: tuple[str, ...], _: object) -> bool:
    """Return whether `keys` is `classes.rename`, whose own keys may contain dots."""
    return ".".join(keys) == "classes.rename"


def list_named_files(subdirectory: str = "") -> dict[str, Path]:
    """List the files in `configs/`: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[2]
    directory = (
        package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    )
    return {path.stem: path for path in sorted((directory / subdirectory).glob("*.yaml"))}


def make_config(source: str | os.PathLike[str] | None, settings: dict[str, Any]) -> Config:
    """Create a config from `source`, a file or a named config, overridden by `settings`."""
    if source is None:
        return merge_sources([ConfigSource(settings)])
    path = Path(source).expanduser()
    named_configs = list_named_files()
    if not path.is_file() and str(source) not in named_configs:
        raise JaxdetError(
            f"'{source}' is neither a config file nor a named config ({', '.join(named_configs)}). "
            "A model is chosen with --model, and weights with --weights, as in --weights ppe."
        )
    file = read_yaml(path if path.is_file() else named_configs[str(source)])
    stored = ConfigSource(file.values, file)
    config = merge_sources([stored, ConfigSource(settings)])
    if (other := stored.flatten().get(_NAME)) not in (None, config.optimizer.name):
        logger.info(
            f"Leaving out the config's settings for {other}, as another optimizer was chosen."
        )
    return config


def merge_sources(sources: Sequence[ConfigSource]) -> Config:
    """Merge the sources.

    Later ones override earlier ones, and all override the model's defaults.
    """
    config = _merge_in_order(sources)
    model = config.model or (config.weights and read_architecture(config.weights))
    defaults = model and registry.create_spec(model, class_count=2).training_defaults
    if not defaults:
        return config
    # The defaults' optimizer settings are for their own optimizer, and no other inherits them.
    flat_defaults = ConfigSource(dict(defaults)).flatten()
    default_optimizer = flat_defaults.get(_NAME, DEFAULT.name)
    if default_optimizer != config.optimizer.name and _has_optimizer_name(sources):
        flat_defaults = {k: v for k, v in flat_defaults.items() if not k.startswith("optimizer.")}
    return _merge_in_order([ConfigSource(flat_defaults), *sources])


def _has_optimizer_name(sources: Sequence[ConfigSource]) -> bool:
    return any(_NAME in config_source.flatten() for config_source in sources)


def _merge_in_order(sources: Sequence[ConfigSource]) -> Config:
    """Merge in order.

    A source that names another optimizer inherits no earlier optimizer settings.
    """
    merged: dict[str, Any] = {}
    origins: dict[str, ConfigSource] = {}
    for config_source in sources:
        flat = config_source.flatten()
        overridden_keys = merged.keys() & flat.keys() & {_NAME, _FACTORY}
        if any(flat[key] != merged[key] for key in overridden_keys):
            merged = {key: item for key, item in merged.items() if not key.startswith("optimizer.")}
        merged |= flat
        origins |= dict.fromkeys(flat, config_source)
    for key in merged:
        parents = (key[:index] for index, character in enumerate(key) if character == ".")
        if section := next((parent for parent in parents if parent in merged), None):
            message = f"'{section}' is given both as a value and as a section, in '{key}'"
            raise origins[key].create_error(key, message)
    try:
        return Config.model_validate(unflatten_dict(merged, "."))
    except ValidationError as error:
        key, message = _explain_error(error)
        related_origins = [origins[name] for name in merged if f"{name}.".startswith(f"{key}.")]
        raise (
            related_origins[-1] if related_origins else origins.get(_NAME, sources[-1])
        ).create_error(key, message) from None


def _explain_error(error: ValidationError) -> tuple[str, str]:
    """Return the invalid setting's key, and the message."""
    details = error.errors()[0]
    keys = tuple(map(str, details["loc"]))
    if details["type"] == "union_tag_invalid":
        return _NAME, f"the optimizers are {', '.join(KINDS)}, not '{details['input']['name']}'"
    defaults = Config().model_dump()
    if keys[0] == "optimizer" and len(keys) > 1:  # pydantic inserts the optimizer's name
        defaults["optimizer"] = dict.fromkeys(KINDS[keys[1]].model_fields)
        keys = (keys[0], *keys[2:])
    key = ".".join(keys)
    return key, describe_validation_error(details, key, list(flatten_dict(defaults, sep=".")))
