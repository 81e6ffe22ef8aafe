"""Rewriting a YOLO graph so that it computes boxes only at anchors that pass the confidence.

The box branches are a fifth of YOLO11n's time, and few anchors need them. The rewritten graph has a
second input, `CONFIDENCE_INPUT`. Its output is unchanged at every anchor that scores over that, and
has meaningless boxes and keypoints at the others.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import onnx
import onnx.parser
from onnx import NodeProto, helper

from jaxdet.inference.onnx.conventions import CONFIDENCE_INPUT
from jaxdet.inference.onnx.partition import find_network_nodes

_ACTIVATIONS = ("Relu", "Sigmoid", "Mul")
_REARRANGEMENTS = ("Transpose", "Reshape", "Concat")
_DOMAIN = "jaxdet"
_FIRST_IR_WITH_FUNCTIONS = 8

# A mask is [n, 1, h, w]. A strip is [1, channels, rows, columns], with a mask's cells in one line.
_FUNCTIONS = (
    # The best cell is always selected, since a convolution rejects an empty strip.
    """SelectCells (logits, confidence) => (mask) {
        margin = Constant <value_float = 0.9999> ()
        best_logits = ReduceMax <axes = [1]> (logits)
        scores = Sigmoid (best_logits)
        best_score = ReduceMax (scores)
        lowered = Mul (confidence, margin)
        threshold = Min (lowered, best_score)
        is_rejected = Less (scores, threshold)
        is_selected = Not (is_rejected)
        mask = Cast <to = 1> (is_selected)
    }""",
    """Dilate (mask) => (dilated) {
        dilated = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (mask)
    }""",
    """ListCells (mask) => (cells) {
        channel_axis = Constant <value_ints = [1]> ()
        planes = Squeeze (mask, channel_axis)
        coordinates = NonZero (planes)
        cells = Transpose (coordinates)
    }""",
    # Each cell's 3×3 neighbourhood, side by side.
    """GatherStrip (map, cells) => (strip) {
        padding = Constant <value_ints = [0, 1, 1, 0, 0, 1, 1, 0]> ()
        offsets = Constant <value = int64[3, 1, 3, 3] {
            0,0,0, 0,0,1, 0,0,2,  0,1,0, 0,1,1, 0,1,2,  0,2,0, 0,2,1, 0,2,2}> ()
        tap_axes = Constant <value_ints = [0, 2]> ()
        batch_axis = Constant <value_ints = [0]> ()
        strip_shape = Constant <value_ints = [0, 3, -1]> ()
        pixels = Transpose <perm = [0, 2, 3, 1]> (map)
        padded = Pad (pixels, padding)
        corners = Unsqueeze (cells, tap_axes)
        taps = Add (corners, offsets)
        patches = GatherND (padded, taps)
        planes = Transpose <perm = [3, 0, 1, 2]> (patches)
        joined = Reshape (planes, strip_shape)
        strip = Unsqueeze (joined, batch_axis)
    }""",
    """ScatterStrip (strip, cells, mask) => (map) {
        unit_axes = Constant <value_ints = [0, 2]> ()
        plane_axes = Constant <value_ints = [0, 2, 3]> ()
        channel_axis = Constant <value_ints = [1]> ()
        mask_shape = Shape (mask)
        plane_shape = Gather (mask_shape, plane_axes)
        strip_shape = Shape (strip)
        channel_count = Gather (strip_shape, channel_axis)
        shape = Concat <axis = 0> (plane_shape, channel_count)
        zeros = ConstantOfShape (shape)
        columns = Squeeze (strip, unit_axes)
        rows = Transpose (columns)
        pixels = ScatterND (zeros, cells, rows)
        map = Transpose <perm = [0, 3, 1, 2]> (pixels)
    }""",
)


class Branch(NamedTuple):
    """Convolutions and activations, in order, beside a class branch that has the same input."""

    nodes: list[NodeProto]
    class_logits: str


def find_branches(model: onnx.ModelProto) -> list[Branch]:
    """Return the box and keypoint branches that begin with a dense 3×3 convolution."""
    consumers = defaultdict[str, list[NodeProto]](list)
    for node in model.graph.node:
        for name in node.input:
            consumers[name].append(node)

    def is_score(name: str) -> bool:
        return any(
            node.op_type == "Sigmoid"
            or (node.op_type in _REARRANGEMENTS and is_score(node.output[0]))
            for node in consumers[name]
        )

    network_nodes = find_network_nodes(model)
    chains = [
        _trace_chain(model, node, consumers)
        for node in model.graph.node
        if node.op_type == "Conv" and node.name not in network_nodes
    ]
    class_logits = {
        chain[0].input[0]: chain[-1].output[0] for chain in chains if is_score(chain[-1].output[0])
    }
    return [
        Branch(chain, class_logits[chain[0].input[0]])
        for chain in chains
        if chain[0].input[0] in class_logits
        and chain[-1].output[0] not in class_logits.values()
        and _has_3x3_kernel(chain[0])
        and _get_attributes(chain[0]).get("group", 1) == 1
    ]


def sparsify_head(graph: bytes) -> bytes:
    """Return the rewritten graph, which onnxruntime sorts topologically."""
    model = onnx.load_from_string(graph)
    for branch in find_branches(model):
        model.graph.node.extend(list(_sparsify_branch(branch)))
    model.graph.input.append(
        helper.make_tensor_value_info(CONFIDENCE_INPUT, onnx.TensorProto.FLOAT, [])
    )
    header = f'<domain: "{_DOMAIN}", opset_import: ["": {model.opset_import[0].version}]>'
    model.functions.extend(onnx.parser.parse_function(header + text) for text in _FUNCTIONS)
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_FUNCTIONS)
    del model.graph.value_info[:]
    return model.SerializeToString()


def _trace_chain(
    model: onnx.ModelProto, last: NodeProto, consumers: dict[str, list[NodeProto]]
) -> list[NodeProto]:
    """Return `last`, after the size-preserving nodes whose results only it depends on."""
    chain = {last.name: last}
    for node in reversed(model.graph.node):
        users = consumers[node.output[0]]
        is_exclusive = users and all(user.name in chain for user in users)
        if is_exclusive and (node.op_type in _ACTIVATIONS or _preserves_size(node)):
            chain[node.name] = node
    return list(reversed(chain.values()))


def _sparsify_branch(branch: Branch) -> Iterator[NodeProto]:
    """Make the branch's nodes compute strips, in place, and yield the nodes to add."""
    output = branch.nodes[-1].output[0]

    def call_function(function: str, inputs: list[str], result: str) -> NodeProto:
        return helper.make_node(function, inputs, [result], domain=_DOMAIN)

    # Backwards, since each convolution reads its predecessor's results around its own cells.
    branch.nodes[-1].output[0] = strip = f"{output}/strip"
    dense = output
    mask = f"{output}/mask"
    yield call_function("SelectCells", [branch.class_logits, CONFIDENCE_INPUT], mask)
    for node in filter(_has_3x3_kernel, reversed(branch.nodes)):
        cells = f"{node.name}/cells"
        patches = f"{node.name}/patches"
        yield call_function("ListCells", [mask], cells)
        yield call_function("ScatterStrip", [strip, cells, mask], dense)
        strip = dense = node.input[0]
        if node is not branch.nodes[0]:
            dense = f"{node.name}/input"
            yield call_function("Dilate", [mask], mask := f"{node.name}/mask")
        yield call_function("GatherStrip", [dense, cells], patches)
        node.input[0] = patches
        attributes = _get_attributes(node) | {"pads": [0] * 4, "strides": [1, 3]}
        del node.attribute[:]
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())


def _get_attributes(node: NodeProto) -> dict[str, object]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _has_3x3_kernel(node: NodeProto) -> bool:
    return _preserves_size(node) and _get_attributes(node).get("pads") == [1] * 4


def _preserves_size(node: NodeProto) -> bool:
    """Return whether `node` is a 1×1 or a padded 3×3 convolution, with no stride."""
    attributes = {"strides": [1, 1], "pads": [0] * 4} | _get_attributes(node)
    return (
        node.op_type == "Conv"
        and attributes["strides"] == [1, 1]
        and attributes["pads"] in ([0] * 4, [1] * 4)
    )
