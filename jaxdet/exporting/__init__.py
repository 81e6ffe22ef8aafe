"""ONNX files for edge devices: the graph, its targets, lower precisions, and checking them."""
