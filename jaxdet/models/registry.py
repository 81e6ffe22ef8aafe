"""Finding a `ModelSpec` by name: in the zoo, in an installed package, or in the user's own code.

Looking up a name never runs a user's file. Only `register_model` does, for a reference that the
user gave, so a weights file cannot cause code to run.
"""

import difflib
import functools
from collections.abc import Callable
from importlib import metadata
from pathlib import Path, PureWindowsPath
from typing import Any

from jaxdet.core import plugins
from jaxdet.core.errors import JaxdetError
from jaxdet.core.keypoints import COCO_KEYPOINTS
from jaxdet.models import zoo
from jaxdet.models.spec import ModelSpec
from jaxdet.models.yolo.network import Network
from jaxdet.models.yolo.spec import YoloSpec

ENTRY_POINT_GROUP = "jaxdet.models"

_registered_factories: dict[str, Callable[..., Any]] = {}


def is_reference(name: str) -> bool:
    """Return whether `name` has the form `module:function` or `file.py:function`."""
    return ":" in name


def register_model(model: str | Callable[..., Any], directory: Path = Path()) -> str:
    """Load a user's factory, if `model` is one or refers to one, and return the model's name."""
    try:
        name = plugins.get_reference(model)
    except ValueError as error:
        raise JaxdetError(str(error)) from None
    if is_reference(name):
        name = plugins.resolve_reference(directory, name)
        factory = plugins.load_function(name)
        _registered_factories.pop(name, None)  # the newest registration is matched first
        _registered_factories[name] = factory
    return name


def get_portable_name(name: str) -> str:
    """Return `name` as files store it, without the directories of a user's file."""
    location, _, function_name = name.rpartition(":")
    return f"{PureWindowsPath(location).name}:{function_name}" if is_reference(name) else name


def resolve_name(name: str) -> str:
    """Return the name under which the model `name`, which may be a portable name, is available."""
    if is_reference(name):
        keys = [*reversed(_registered_factories)]
        function_name = name.rpartition(":")[2]
        matches = [key for key in keys if key == name]
        matches += [key for key in keys if get_portable_name(key) == name]
        matches += [key for key in keys if key.endswith(f":{function_name}")]
        if not matches:
            raise JaxdetError(
                f"the model '{name}' is not registered, and a stored name never causes code to "
                f"run. If you trust that code, pass --model {name} with the file's own path, or "
                f"call jaxdet.register_model('{name}')"
            )
        return matches[0]
    if name not in zoo.ARCHITECTURES | zoo.ABLATIONS and name not in list_installed_models():
        known_names = [*zoo.ARCHITECTURES, *zoo.ABLATIONS, *list_installed_models()]
        suggestions = ", ".join(difflib.get_close_matches(name.lower(), known_names))
        hint = f"; the nearest are {suggestions}" if suggestions else ""
        raise JaxdetError(
            f"there is no model '{name}'{hint}. `jaxdet models` lists them. For your own, pass "
            "--model FILE.py:FUNCTION, or install the package that provides it"
        )
    return name


def list_installed_models() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def is_pose(name: str) -> bool:
    return name in zoo.ARCHITECTURES and name.endswith(zoo.POSE_SUFFIX)


def get_detector_name(name: str) -> str:
    """Return the architecture without any keypoint branch."""
    return name.removesuffix(zoo.POSE_SUFFIX) if is_pose(name) else name


def create_spec(name: str, class_count: int, keypoint_count: int = COCO_KEYPOINTS) -> ModelSpec:
    """Return the spec. Equal arguments give the same object, which keys the compiled programs.

    Like any channel count, `keypoint_count` matters only for creating variables.
    """
    name = resolve_name(name)
    factory = (zoo.ARCHITECTURES | zoo.ABLATIONS | _registered_factories).get(name)
    arguments = (class_count, keypoint_count) if is_pose(name) else (class_count,)
    return _call_factory(name, factory or list_installed_models()[name].load(), arguments)


@functools.lru_cache
def _call_factory(name: str, factory: Callable[..., Any], arguments: tuple[int, ...]) -> ModelSpec:
    try:
        result = factory(*arguments)
    except Exception as error:  # whatever the user's code raises
        raise JaxdetError(f"the model '{name}' failed: {type(error).__name__}: {error}") from error
    if isinstance(result, Network):
        return YoloSpec(
            module=result,
            needs_nms=result.needs_nms,
            exports_any_size=zoo.exports_any_size(factory, name),
            has_keypoints=is_pose(name),
        )
    if not isinstance(result, ModelSpec):
        raise JaxdetError(f"'{name}' returned a {type(result).__name__}; expected a ModelSpec")
    return result
