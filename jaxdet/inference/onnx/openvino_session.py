"""Running a graph in OpenVINO, on a CPU."""

import importlib.util
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import UInt8

from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError

Comparison = Callable[[np.ndarray, np.ndarray], bool]
"""Takes the outputs in float32 and in a lower precision, and returns whether they agree."""


# The bindings can deadlock if two threads make their first calls at once, so each shape is
# compiled and first run under this lock.
_setup_lock = threading.Lock()


def is_openvino_installed() -> bool:
    return importlib.util.find_spec("openvino") is not None


def import_openvino() -> Any:
    if not is_openvino_installed():
        raise JaxdetError("OpenVINO is not installed; install jaxdet with its `openvino` extra")
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    # Importing its optional model converter would send a telemetry event. None blocks an import.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    finally:
        del sys.modules["openvino.tools.ovc"]


class OpenVinoSession:
    """Compiles the graph once for each input shape, to run `stream_count` calls at a time.

    On a CPU with bfloat16, that precision is used for a shape if `outputs_agree` on the reference
    images that `create_references` makes in that shape.
    """

    def __init__(
        self,
        graph: bytes,
        threads: int,
        stream_count: int,
        create_references: Callable[[tuple[int, ...]], list[np.ndarray]],
        outputs_agree: Comparison,
    ) -> None:
        self._openvino = import_openvino()
        self._core = self._openvino.Core()
        self._model = self._core.read_model(graph)
        self._options = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": stream_count}
        self._options |= {"ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
        self._create_references = create_references
        self._outputs_agree = outputs_agree
        self._requests: dict[tuple[int, ...], queue.SimpleQueue[Any]] = {}

    def __call__(self, images: UInt8[np.ndarray, "n h w 3"], confidence: float) -> np.ndarray:
        with _setup_lock:
            if images.shape not in self._requests:
                self._requests[images.shape] = self._create_requests(images.shape)
        request = self._requests[images.shape].get()
        try:
            return request.infer([images], share_inputs=True)[0]
        finally:
            self._requests[images.shape].put(request)

    def has_bfloat16(self) -> bool:
        return "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")

    def _create_requests(self, shape: tuple[int, ...]) -> "queue.SimpleQueue[Any]":
        compiled = self._compile_model(shape, "f32")
        if self.has_bfloat16():
            reduced = self._compile_model(shape, "bf16")
            if all(
                self._outputs_agree(compiled([images])[0], reduced([images])[0])
                for images in self._create_references(shape)
            ):
                logger.info("Using bfloat16, which agrees with float32 for this model.")
                compiled = reduced
        requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(self._options["NUM_STREAMS"] + 1):
            requests.put(request := compiled.create_infer_request())
        request.infer([np.zeros(shape, np.uint8)], share_inputs=True)
        return requests

    def _compile_model(self, shape: tuple[int, ...], precision: str) -> Any:
        openvino = self._openvino
        batch, height, width, channels = shape
        model = self._model.clone()
        model.reshape([batch, channels, height, width])
        processor = openvino.preprocess.PrePostProcessor(model)
        source = processor.input()
        source.tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
        source.model().set_layout(openvino.Layout("NCHW"))
        source.preprocess().convert_element_type(openvino.Type.f32).scale(255.0)
        options = self._options | {"INFERENCE_PRECISION_HINT": precision}
        return self._core.compile_model(processor.build(), "CPU", options)
