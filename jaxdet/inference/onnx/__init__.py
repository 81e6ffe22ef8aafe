"""Running ONNX files, in onnxruntime or OpenVINO."""
