"""Functions of a model's variables that do not depend on its architecture."""

from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict

from jaxdet.core.errors import JaxdetError
from jaxdet.models.operations.batch_norm import fold_into_kernel

type Variables = dict[str, Any]
"""Linen's collections, `params` and `batch_stats`, as nested dicts of float32 arrays."""

SMALL_IMAGE_SIZE = 64  # for tracing a model only for its variables' shapes

_COLLECTIONS = ("params", "batch_stats")


def complete_collections(variables: Variables) -> Variables:
    """Return `variables` with both collections; a model with no BatchNorm has an empty one."""
    if unknown := sorted(set(variables) - set(_COLLECTIONS)):
        raise JaxdetError(f"the model has the collections {unknown}; expected only {_COLLECTIONS}")
    return {name: variables.get(name, {}) for name in _COLLECTIONS}


def list_conv_layers(batch_stats: Variables) -> set[tuple[str, ...]]:
    """Return the paths of the `Conv` layers. Flax's `nn.BatchNorm` calls its variance `var`.

    In training, a `Conv` reports the batch's statistics, and `nn.BatchNorm` its running averages.
    """
    return {path[:-1] for path in flatten_dict(batch_stats) if path[-1] == "variance"}


def fold_batch_norm(variables: Variables) -> Variables:
    """Return variables for inference, with each `Conv`'s BatchNorm merged into its kernel."""
    params = flatten_dict(variables["params"])
    statistics = flatten_dict(variables.get("batch_stats", {}))
    for layer in list_conv_layers(variables.get("batch_stats", {})):
        kernel, scale, bias = (params.pop((*layer, name)) for name in ("kernel", "scale", "bias"))
        mean, variance = (statistics.pop((*layer, name)) for name in ("mean", "variance"))
        params[(*layer, "kernel")], params[(*layer, "bias")] = fold_into_kernel(
            kernel, scale, bias, mean, variance
        )
    folded = {"params": unflatten_dict(params)}
    return folded | {"batch_stats": unflatten_dict(statistics)} if statistics else folded
