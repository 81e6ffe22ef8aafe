"""FP16 graphs. Boxes are still decoded in float32, since pixels need its precision."""

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from jaxdet.exporting.graph import reinfer_shapes
from jaxdet.inference.onnx.partition import find_network_nodes

# Only these become FP16. Sums of squares would overflow it, and sampling positions be rounded.
_HALF_OPERATORS = {"Conv", "Relu", "Sigmoid", "Mul", "Add", "Concat", "MaxPool", "Resize"}


def convert_to_float16(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Convert the inner layers to float16. The input and the output stay float32."""
    float16_names = set()
    network_nodes = find_network_nodes(graph)
    for node in graph.graph.node:
        has_float16_input = any(name in float16_names for name in node.input)
        supports_float16 = node.op_type in _HALF_OPERATORS and node.name in network_nodes
        if node.op_type == "Conv" or (supports_float16 and has_float16_input):
            float16_names.update(node.output)
    float32_nodes = [node.name for node in graph.graph.node if node.output[0] not in float16_names]
    converted = convert_float_to_float16(graph, keep_io_types=True, node_block_list=float32_nodes)
    editor = OnnxModel(converted)
    editor.remove_cascaded_cast_nodes()  # it rounds to FP16 between any two float32 nodes
    editor.remove_useless_cast_nodes()
    editor.topological_sort()
    return reinfer_shapes(editor.model)
