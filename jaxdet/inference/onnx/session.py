"""Running a graph in onnxruntime, with the fastest available provider."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import UInt8

from jaxdet.core.errors import JaxdetError
from jaxdet.core.threads import count_usable_cores
from jaxdet.inference.onnx.conventions import CONFIDENCE_INPUT, Precision, convert_to_input
from jaxdet.io.files import get_cache_directory

TENSORRT, CUDA, CPU = (f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU"))
PROVIDER_NAMES = {TENSORRT: "TensorRT", CUDA: "CUDA", CPU: "the CPU"}


class OnnxruntimeSession:
    """An onnxruntime inference session.

    With `float32_decoder`, box decoding runs in a separate session on the CPU.

    Once FP16 is enabled, TensorRT chooses the precision of every layer that it is given.
    """

    def __init__(
        self, graph: bytes, providers: Sequence[Any], threads: int, float32_decoder: bool = False
    ) -> None:
        self._decoder = None
        if float32_decoder:
            from jaxdet.inference.onnx.partition import split_decoder  # needs the onnx package

            graph, decoder = split_decoder(graph)
            self._decoder = open_session(decoder, threads=1)
        self._network = open_session(graph, providers, threads)
        self.provider = self._network.get_providers()[0]
        self._input, *other_inputs = self._network.get_inputs()
        self._takes_confidence = bool(other_inputs)
        self._output_names = [output.name for output in self._network.get_outputs()]

    def __call__(self, images: UInt8[np.ndarray, "n h w 3"], confidence: float) -> np.ndarray:
        dtype = np.float16 if self._input.type == "tensor(float16)" else np.float32
        inputs = {self._input.name: convert_to_input(images).astype(dtype, copy=False)}
        if self._takes_confidence:
            inputs[CONFIDENCE_INPUT] = np.array(confidence, np.float32)
        outputs = self._network.run(None, inputs)
        if self._decoder:
            outputs = self._decoder.run(None, dict(zip(self._output_names, outputs, strict=True)))
        return outputs[0]


def open_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise JaxdetError(
            "ONNX files need onnxruntime; on a Jetson, install NVIDIA's build"
        ) from None
    return onnxruntime


def open_session(
    graph: bytes,
    providers: Sequence[Any] = (CPU,),
    threads: int | None = None,
    optimize: bool = True,
) -> Any:
    runtime = open_onnxruntime()
    options = runtime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads or count_usable_cores()
    if not optimize:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Several batches run at once, beside threads that decode images, so none should spin.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # It prints a banner if a GPU provider fails. CPU sessions are also opened in worker threads,
    # where a redirection would affect the others' output.
    is_cpu_only = list(providers) in ([CPU], [(CPU, {})])
    with contextlib.nullcontext() if is_cpu_only else contextlib.redirect_stdout(sys.stderr):
        session = runtime.InferenceSession(graph, options, list(providers))
    session.disable_fallback()  # or a failed run would print one too
    return session


def select_providers(
    graph: bytes, precision: Precision, device: str, available: Sequence[str]
) -> list[tuple[str, Any]]:
    """Return the providers in order of preference.

    TensorRT's engines take minutes to build, so they are cached.
    """
    if device not in ("auto", "cpu", "gpu"):
        raise JaxdetError(f"for an ONNX file the device must be auto, cpu or gpu, not '{device}'")
    selected_providers: list[tuple[str, Any]] = []
    if device != "cpu" and TENSORRT in available:
        # Its own key leaves out the weights, so each graph gets a directory of its own.
        directory = get_cache_directory("tensorrt") / hashlib.sha256(graph).hexdigest()[:16]
        directory.mkdir(parents=True, exist_ok=True)
        settings = {
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": str(directory),
            "trt_fp16_enable": precision != "float32",
            "trt_int8_enable": precision == "int8",
        }
        selected_providers.append((TENSORRT, settings))
    if device != "cpu" and CUDA in available:
        selected_providers.append((CUDA, {}))
    return [*selected_providers, (CPU, {})]
