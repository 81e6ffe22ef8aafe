"""Starting a model from another's weights."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxdet.core.errors import JaxdetError
from jaxdet.core.names import index_names
from jaxdet.models.model import Model
from jaxdet.models.parts.heads import KEYPOINT_LAYER
from jaxdet.models.registry import get_detector_name
from jaxdet.models.variable_trees import Variables

Layer = dict[tuple[str, ...], np.ndarray]  # its variables, by their full paths


@dataclass(frozen=True)
class WeightTransferResult:
    """The new variables, and whether each tensor was loaded, by name.

    Attributes:
        not_loaded: tensors that keep their initial values, but for the rows of `shared_classes`.
        unused: tensors of the source that the target lacks.
    """

    variables: Variables
    loaded: list[str]
    not_loaded: list[str]
    unused: list[str]
    shared_classes: list[str]


def transfer_weights(source: Model, target: Model, seed: int) -> WeightTransferResult:
    """Load each layer of `source` that fits `target`. Class outputs are matched by name.

    Within one architecture, with or without keypoints, every layer fits, since layers take their
    widths from their weights.
    """
    is_same_architecture = get_detector_name(source.architecture) == get_detector_name(
        target.architecture
    )
    keeps_shapes = is_same_architecture and target.spec.prunable
    class_layers = target.spec.get_class_layers()
    source_layers = _group_by_layer(source.variables)
    rng = np.random.default_rng(seed)
    variables: Layer = {}
    loaded: list[str] = []
    shared: list[str] = []
    source_ids = index_names(target.names, source.names)
    has_same_classes = source_ids == list(range(len(source.names)))
    for name, initialized in _group_by_layer(target.variables).items():
        layer = source_layers.get(name, {})
        is_class_layer = not set(name).isdisjoint(class_layers)
        if is_class_layer and not (is_same_architecture and has_same_classes):
            if keeps_shapes:
                shared = [
                    x for x, index in zip(target.names, source_ids, strict=True) if index >= 0
                ]
                initialized = _create_output_layer(name, layer, initialized, source_ids, rng)
            variables |= initialized
        elif name[-1:] == (KEYPOINT_LAYER,) and layer and source.keypoints != target.keypoints:
            variables |= (
                _create_output_layer(name, layer, initialized, [], rng)
                if keeps_shapes
                else initialized
            )
        elif (
            keeps_shapes and not layer and name[-1:] == ("conv0",)
        ):  # a new branch, on a pruned neck perhaps
            sibling = ("head", name[1].replace("keypoints", "box"), "conv0")
            inputs = source_layers[sibling][("params", *sibling, "kernel")].shape[2]
            variables |= {
                k: v[:, :, :inputs] if k[-1] == "kernel" else v for k, v in initialized.items()
            }
        elif (keeps_shapes and layer) or _get_shapes(layer) == _get_shapes(initialized):
            variables |= layer
            loaded += map("/".join, layer)
        else:
            variables |= initialized
    if not loaded:
        raise JaxdetError(f"no layer of {source.architecture} fits {target.architecture}")

    def list_omitted_layers(flat: Layer) -> list[str]:
        return sorted(set(map("/".join, flat)) - set(loaded))

    unused = list_omitted_layers(flatten_dict(source.variables))
    return WeightTransferResult(
        unflatten_dict(variables), sorted(loaded), list_omitted_layers(variables), unused, shared
    )


def _create_output_layer(
    name: tuple[str, ...],
    layer: Layer,
    initialized: Layer,
    source_columns: list[int],
    rng: np.random.Generator,
) -> Layer:
    """Create outputs on the inputs of `layer`, copying any `source_columns` that are not -1."""
    kernel_path = ("params", *name, "kernel")
    bias_path = ("params", *name, "bias")
    inputs = layer[kernel_path].shape[2]
    bias = initialized[bias_path].copy()
    kernel = (rng.uniform(-1, 1, (1, 1, inputs, len(bias))) / inputs**0.5).astype(np.float32)
    for column, source_column in enumerate(source_columns):
        if source_column >= 0:
            kernel[..., column] = layer[kernel_path][..., source_column]
            bias[column] = layer[bias_path][source_column]
    return {kernel_path: kernel, bias_path: bias}


def _group_by_layer(variables: Variables) -> dict[tuple[str, ...], Layer]:
    layers: dict[tuple[str, ...], Layer] = defaultdict(dict)
    for path, tensor in flatten_dict(variables).items():
        layers[path[1:-1]][path] = tensor
    return dict(layers)


def _get_shapes(layer: Layer) -> dict[tuple[str, ...], tuple[int, ...]]:
    return {path: tensor.shape for path, tensor in layer.items()}
