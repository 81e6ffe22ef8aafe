"""Equalizing the ranges of an activation's channels, which share one INT8 scale.

Rescaling a channel commutes with ReLU, so the convolutions on either side can absorb any positive
factor and the graph computes the same function (Nagel et al., arXiv:1906.04721).
"""

import copy
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from scipy.cluster.hierarchy import DisjointSet

from jaxdet.exporting.inspection import Inputs, compute_activations, find_own_weights, get_attribute

# Operators that commute with a positive factor on each channel, and their counts of data inputs.
_HOMOGENEOUS_OPERATORS = {"Relu": 1, "Resize": 1, "MaxPool": 1, "Add": 2}
_MIN_RANGE_FRACTION = 1 / 32  # of the widest channel's; a nearly dead channel is not amplified more
# A dense kernel has one scale for all its input channels, so it takes only part of the imbalance.
_DENSE_EXPONENT = 0.5


class _ScaleGroup(NamedTuple):
    """Activations that must be rescaled together, and the convolutions around them."""

    names: list[str]
    producers: list[onnx.NodeProto]
    consumers: list[onnx.NodeProto]


def equalize_ranges(graph: onnx.ModelProto, calibration: Iterable[Inputs]) -> onnx.ModelProto:
    """Return an equivalent graph, in which the channels of an activation have similar ranges."""
    graph = copy.deepcopy(graph)
    initializers = find_own_weights(graph.graph)

    def scale_initializer(name: str, factors: np.ndarray) -> None:
        scaled = numpy_helper.to_array(initializers[name]) * factors
        initializers[name].CopyFrom(numpy_helper.from_array(scaled.astype(np.float32), name))

    groups = _find_scale_groups(graph.graph)
    ranges: dict[str, np.ndarray] = {}
    names = [name for group in groups for name in group.names]
    for activations in compute_activations(graph, names, calibration):
        for name, values in zip(names, activations, strict=True):
            ranges[name] = np.maximum(ranges.get(name, 0), abs(values).max(axis=(0, 2, 3)))
    for group in groups:
        widths = np.max([ranges[name] for name in group.names], axis=0)
        factors = np.maximum(widths / max(widths.max(), 1e-9), _MIN_RANGE_FRACTION)
        if any(get_attribute(node, "group", 1) == 1 for node in group.consumers):
            factors **= _DENSE_EXPONENT
        for node in group.producers:
            scale_initializer(node.input[1], 1 / factors.reshape(-1, 1, 1, 1))
            for bias in node.input[2:]:
                scale_initializer(bias, 1 / factors)
        for node in group.consumers:
            group_count = get_attribute(node, "group", 1)
            output_count = initializers[node.input[1]].dims[0]
            by_output = factors.reshape(group_count, -1).repeat(output_count // group_count, axis=0)
            scale_initializer(node.input[1], by_output[..., None, None])
    return graph


def _find_scale_groups(graph: onnx.GraphProto) -> list[_ScaleGroup]:
    readers = defaultdict[str, list[onnx.NodeProto]](list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    writers = {name: node for node in graph.node for name in node.output}
    own_weights = set(find_own_weights(graph))
    output_names = {value.name for value in graph.output}

    def is_scalable(node: onnx.NodeProto) -> bool:
        is_convolution = node.op_type == "Conv" and own_weights.issuperset(node.input[1:])
        return is_convolution or node.op_type in _HOMOGENEOUS_OPERATORS

    tensors = DisjointSet([*writers, *readers])
    for node in graph.node:
        for name in node.input[: _HOMOGENEOUS_OPERATORS.get(node.op_type, 0)]:
            tensors.merge(name, node.output[0])
    groups = []
    for names in map(sorted, tensors.subsets()):
        sources = [writers[name] for name in names if name in writers]
        sinks = [node for name in names for node in readers[name]]
        is_internal = len(sources) == len(names) and output_names.isdisjoint(names)
        if is_internal and all(map(is_scalable, sources + sinks)):
            producers, consumers = ([x for x in y if x.op_type == "Conv"] for y in (sources, sinks))
            # What precedes a ReLU is never stored, and its negative values do not matter.
            stored = [x for x in names if any(node.op_type != "Relu" for node in readers[x])]
            groups.append(_ScaleGroup(stored, producers, consumers))
    return groups
