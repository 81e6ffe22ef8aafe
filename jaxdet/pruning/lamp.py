"""Choosing channels by LAMP (Lee et al., arXiv:2010.07611), and cutting them out."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxdet.core.errors import JaxdetError
from jaxdet.models.counting import measure_size
from jaxdet.models.model import Model
from jaxdet.pruning.coupling import PINNED, Layer, Path
from jaxdet.pruning.magnitudes import Magnitudes

STEPS = 200  # between which the scores are worked out anew
MIN_WIDTH = 4


def compute_lamp_scores(magnitudes: np.ndarray) -> np.ndarray:
    """Return each ascending squared magnitude over the sum of itself and all larger ones."""
    return magnitudes / np.maximum(magnitudes[::-1].cumsum()[::-1], np.finfo(float).tiny)


def choose_channels(
    model: Model,
    layers: dict[Path, Layer],
    speedup: float,
    multiple: int,
    create_magnitudes: Callable[[np.ndarray], Magnitudes],
    stage_count: int = 1,
) -> np.ndarray:
    """Return which groups of channels to keep, for `speedup` times fewer FLOPs.

    Each group loses its weakest channels `multiple` at a time, and the groups whose weakest have
    the lowest LAMP scores go first. Each stage removes an equal share of the FLOPs, and starts by
    calling `create_magnitudes` with the channels that are still kept.
    """
    groups = _list_groups(layers)
    min_channel_count = multiple * -(-MIN_WIDTH // multiple)
    kept = np.ones(1 + max(group_ids.max() for group_ids in _list_channel_axes(layers)), bool)
    before = measure_size(model.spec, model.variables)[1] * 1e9 / 2
    untraced_cost = before - _count_multiply_adds(layers, kept)

    def compute_cost(kept: np.ndarray) -> float:
        return untraced_cost + _count_multiply_adds(layers, kept)

    minimal_mask = kept.copy()
    for group in groups:
        minimal_mask[group[min_channel_count:]] = False
    if compute_cost(minimal_mask) > before / speedup:
        reachable = np.floor(100 * before / compute_cost(minimal_mask)) / 100
        raise JaxdetError(f"a speed-up of {speedup:g} cannot be reached; at most {reachable:g} can")

    target_costs = np.linspace(before, before / speedup, STEPS + 1)[1:]
    for stage_targets in np.array_split(target_costs, stage_count):
        magnitudes = create_magnitudes(kept)
        for target_cost in stage_targets:
            while compute_cost(kept) > target_cost:
                for block in _find_weakest_blocks(
                    groups, magnitudes(kept), kept, multiple, min_channel_count
                ):
                    kept[block] = False
                    if compute_cost(kept) <= target_cost:
                        break
    return kept


def cut_channels(model: Model, layers: dict[Path, Layer], kept: np.ndarray) -> Model:
    tensors = flatten_dict(model.variables)
    for path, tensor in tensors.items():
        if layer := layers.get(path[1:-1]):
            if path[-1] == "kernel" and layer.inputs is not None:
                tensor = tensor[:, :, kept[layer.inputs]]
            tensors[path] = np.ascontiguousarray(tensor[..., kept[layer.outputs]])
    return replace(model, variables=unflatten_dict(tensors))


def mask_channels(model: Model, layers: dict[Path, Layer], kept: np.ndarray) -> Model:
    """Return a model that computes what `cut_channels`' does, with zeros for removed channels."""
    tensors = flatten_dict(model.variables)
    for path, tensor in tensors.items():
        if layer := layers.get(path[1:-1]):
            if path[-1] == "kernel" and layer.inputs is not None:
                tensor = tensor * kept[layer.inputs, None]
            tensors[path] = tensor * kept[layer.outputs]
    return replace(model, variables=unflatten_dict(tensors))


def _list_channel_axes(layers: dict[Path, Layer]) -> list[np.ndarray]:
    return [a for layer in layers.values() for a in (layer.inputs, layer.outputs) if a is not None]


def _list_groups(layers: dict[Path, Layer]) -> list[np.ndarray]:
    """List the sets of groups that are in the same axes of the same kernels."""
    axis_indices = defaultdict(set)
    groups = defaultdict(list)
    for axis_index, group_ids in enumerate(_list_channel_axes(layers)):
        for index in group_ids[group_ids != PINNED].tolist():
            axis_indices[index].add(axis_index)
    for index, group_axes in axis_indices.items():
        groups[frozenset(group_axes)].append(index)
    return [np.array(group) for group in groups.values()]


def _count_multiply_adds(layers: dict[Path, Layer], kept: np.ndarray) -> int:
    def count_channels(group_ids: np.ndarray | None) -> int:
        return 1 if group_ids is None else int(np.count_nonzero(kept[group_ids]))

    return sum(
        x.cost * count_channels(x.inputs) * count_channels(x.outputs) for x in layers.values()
    )


def _find_weakest_blocks(
    groups: list[np.ndarray],
    magnitudes: np.ndarray,
    kept: np.ndarray,
    multiple: int,
    min_channel_count: int,
) -> list[np.ndarray]:
    """Return the channels that each group would lose next, in ascending order of score."""
    blocks = []
    for group in groups:
        remaining = group[kept[group]]
        if len(remaining) > min_channel_count:
            remaining = remaining[np.argsort(magnitudes[remaining], kind="stable")]
            size = (len(remaining) - 1) % multiple + 1
            blocks.append(
                (compute_lamp_scores(magnitudes[remaining])[:size].mean(), remaining[:size])
            )
    return [block for _, block in sorted(blocks, key=lambda scored: scored[0])]
