"""Inspecting an ONNX graph's weights, attributes and intermediate values."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from jaxdet.inference.onnx.session import open_session

Inputs = dict[str, np.ndarray]


def compute_activations(
    graph: onnx.ModelProto, names: Sequence[str], batches: Iterable[Inputs]
) -> Iterator[list[np.ndarray]]:
    """Yield the values of the tensors `names` for each batch."""
    if names:
        probe = copy.deepcopy(graph)
        probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        session = open_session(probe.SerializeToString())
        yield from (session.run(names, inputs) for inputs in batches)


def find_own_weights(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Return the initializers that exactly one node reads, which are safe to modify for it."""
    reader_counts = Counter(name for node in graph.node for name in node.input)
    return {x.name: x for x in graph.initializer if reader_counts[x.name] == 1}


def get_attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    matches = (onnx.helper.get_attribute_value(x) for x in node.attribute if x.name == name)
    return next(matches, default)
