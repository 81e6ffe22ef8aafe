"""Separating a graph's network from its box decoding, which needs float32's precision."""

import onnx
import onnx.utils


def find_network_nodes(graph: onnx.ModelProto) -> set[str]:
    """Return the nodes whose results reach a convolution.

    The others compute and decode the logits.
    """
    required: set[str] = set()
    nodes = set()
    for node in reversed(graph.graph.node):
        if required.intersection(node.output):
            nodes.add(node.name)
        if node.name in nodes or node.op_type == "Conv":
            required.update(node.input)
    return nodes


def split_decoder(content: bytes) -> tuple[bytes, bytes]:
    """Return a graph that ends with the last convolutions, and one that decodes their outputs."""
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(content))
    graph = model.graph
    network_nodes = find_network_nodes(model)
    input_names = [value.name for value in graph.input]
    computed_names = set(input_names)
    boundary_names: dict[str, None] = {}
    for node in graph.node:
        if node.name in network_nodes or node.op_type == "Conv":
            computed_names.update(node.output)
        else:
            boundary_names |= dict.fromkeys(x for x in node.input if x in computed_names)
    extractor = onnx.utils.Extractor(model)
    network = extractor.extract_model(input_names, list(boundary_names))
    decoder = extractor.extract_model(list(boundary_names), [graph.output[0].name])
    return network.SerializeToString(), decoder.SerializeToString()
