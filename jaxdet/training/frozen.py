"""Frozen layers are kept out of a run's state: they have no gradient, moments or average."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from flax.traverse_util import flatten_dict, unflatten_dict

from jaxdet.core.errors import JaxdetError
from jaxdet.models.variable_trees import Variables
from jaxdet.training.config.schema import Config


def split_frozen(variables: Variables, config: Config) -> tuple[Variables, Variables]:
    """Return the variables that are trained, and those of the frozen layers."""
    layer_names = list(dict.fromkeys(map(get_layer_name, flatten_dict(variables["params"]))))
    backbone_names = list(variables["params"].get("backbone", ()))
    patterns = ["*"] if config.backbone.freeze and backbone_names else config.backbone.frozen_layers
    frozen_names = {
        f"backbone/{name}"
        for name in _match_patterns(patterns, backbone_names, "backbone.frozen_layers")
    }
    if config.trained_layers:
        trained_names = _match_patterns(config.trained_layers, layer_names, "trained_layers")
        frozen_names |= set(layer_names) - trained_names
    if frozen_names.issuperset(layer_names):
        raise JaxdetError("every layer is frozen; change trained_layers or unfreeze the backbone")

    def is_path_frozen(path: tuple[str, ...]) -> bool:
        # The second name is for a parameter of the backbone itself, such as DINOv2's positions.
        return not frozen_names.isdisjoint((get_layer_name(path), "/".join(path[:2])))

    def select_variables(tree: Variables, is_frozen: bool) -> Variables:
        return unflatten_dict(
            {
                path: value
                for path, value in flatten_dict(tree).items()
                if is_path_frozen(path) == is_frozen
            }
        )

    trained, frozen = (
        {collection: select_variables(tree, is_frozen) for collection, tree in variables.items()}
        for is_frozen in (False, True)
    )
    return trained, frozen


def merge_frozen(trained: Variables, frozen: Variables) -> Variables:
    return {
        name: unflatten_dict(
            flatten_dict(trained.get(name, {})) | flatten_dict(frozen.get(name, {}))
        )
        for name in trained | frozen
    }


def get_layer_name(path: tuple[str, ...]) -> str:
    """Return the first two modules of a variable's path, such as `head/box3`."""
    return "/".join(path[:-1][:2] or path)


def _match_patterns(patterns: Iterable[str], names: list[str], setting: str) -> set[str]:
    matched_names: set[str] = set()
    for pattern in patterns:
        if not (matches := {name for name in names if fnmatchcase(name, pattern)}):
            raise JaxdetError(f"'{pattern}' in {setting} matches none of {names}")
        matched_names |= matches
    return matched_names
