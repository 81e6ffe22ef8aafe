"""Running an ONNX file, for a `Detector`."""

import functools
import importlib.util
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, UInt8

from jaxdet.core.boxes import compute_iou
from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.core.letterbox import Letterbox
from jaxdet.core.threads import count_usable_cores
from jaxdet.data.synthetic import render_scene
from jaxdet.inference.detector import BATCHES_IN_FLIGHT
from jaxdet.inference.nms import select_best_class, threshold_candidates
from jaxdet.inference.onnx import session as onnxruntime_session
from jaxdet.inference.onnx.conventions import OnnxMetadata
from jaxdet.inference.onnx.openvino_session import OpenVinoSession, is_openvino_installed
from jaxdet.inference.onnx.session import CPU, CUDA, PROVIDER_NAMES, TENSORRT, OnnxruntimeSession

Runtime = Literal["auto", "onnxruntime", "openvino", "jax"]
Session = Callable[[np.ndarray, float], np.ndarray]
"""Takes images and a confidence. Only the anchors that score over it need valid boxes."""

CUDA_BATCH = 8
# What a lower precision must keep of the best anchors in each reference scene.
_REFERENCE_SCENE_COUNT = 4
_COMPARED_ANCHOR_COUNT = 50
_MAX_SCORE_ERROR = 0.03
_MIN_MEAN_IOU = 0.97


class OnnxBackend:
    """A `Backend` that runs an ONNX graph in onnxruntime or OpenVINO.

    Attributes:
        size: the input's width and height; None if the file leaves them open.
        default_side: the longer side that it was exported for.
        description: the runtime and the device, in words.
    """

    def __init__(
        self,
        graph: bytes,
        path: Path,
        device: str,
        runtime: Runtime = "auto",
        threads: int | None = None,
    ) -> None:
        self._graph = graph
        self.path = path
        self._threads = threads or count_usable_cores()
        self._callers = set[int]()
        metadata, (batch, _, height, width) = _inspect_graph(graph, path)
        self._metadata = metadata
        self.size = (width, height) if width and height else None
        self.default_side = max(metadata.size)
        self.names = metadata.names
        self.keypoints = metadata.keypoints
        self.needs_nms = metadata.needs_nms
        self.relabelling = metadata.relabelling
        self.class_scores = metadata.class_scores

        available = onnxruntime_session.open_onnxruntime().get_available_providers()
        providers = onnxruntime_session.select_providers(
            graph, metadata.precision, "cpu" if runtime == "openvino" else device, available
        )
        provider = providers[0][0]
        self._uses_openvino = runtime == "openvino" or (
            runtime == "auto" and provider == CPU and is_openvino_installed()
        )
        self._session: Session
        if self._uses_openvino:
            self._session = self._open_openvino(stream_count=1)
        else:
            if provider == CPU and metadata.has_sparse_head and importlib.util.find_spec("onnx"):
                from jaxdet.inference.onnx.sparse_head import sparsify_head

                self._graph = sparsify_head(graph)
            is_reduced = provider == TENSORRT and metadata.precision != "float32"
            self._session = OnnxruntimeSession(self._graph, providers, self._threads, is_reduced)
            provider = self._session.provider
        if device == "gpu" and provider == CPU:
            raise JaxdetError(
                "this ONNX file cannot run on a GPU here. That needs onnxruntime-gpu in place of "
                "onnxruntime (on a Jetson, NVIDIA's build). Install it, or pass --device cpu."
            )
        self._is_on_cpu = provider == CPU
        runtime_name = "OpenVINO" if self._uses_openvino else "onnxruntime"
        self.description = f"{runtime_name}, on {PROVIDER_NAMES[provider]}"
        self.batch_size = batch or (CUDA_BATCH if provider == CUDA else 1)
        self.concurrency = BATCHES_IN_FLIGHT
        if threads and self._is_on_cpu:
            self.concurrency = min(threads, BATCHES_IN_FLIGHT)

    def __call__(
        self, images: UInt8[np.ndarray, "n h w 3"], confidence: float
    ) -> list[Float[np.ndarray, "candidates _"]]:
        count = len(images)
        if count < self.batch_size:  # one shape, for which a provider has chosen its kernels
            images = np.resize(images, (self.batch_size, *images.shape[1:]))
        outputs = self._run_session(images, confidence)[:count].astype(np.float32, copy=False)
        return [self._select_candidates(output, confidence) for output in outputs]

    def compute_heatmap(self, canvas: np.ndarray, confidence: float) -> np.ndarray:
        raise JaxdetError("heatmaps need gradients: use the weights file, not its ONNX export")

    def _select_candidates(self, output: np.ndarray, confidence: float) -> np.ndarray:
        if self._metadata.layout == "deepstream":
            return threshold_candidates(output, confidence)
        is_rejected = output[4 : 4 + len(self.names)].max(axis=0) <= confidence
        return select_best_class(output[:, ~is_rejected].T, len(self.names))

    def _run_session(self, images: np.ndarray, confidence: float) -> np.ndarray:
        """Run a batch. A single caller uses every thread, and concurrent ones share them."""
        self._callers.add(caller := threading.get_ident())
        try:
            is_shared = self._is_on_cpu and len(self._callers) > 1
            return (self._shared_session if is_shared else self._session)(images, confidence)
        finally:
            self._callers.remove(caller)

    @functools.cached_property
    def _shared_session(self) -> Session:
        if self._uses_openvino:
            return self._open_openvino(min(self._threads, self.concurrency))
        threads = max(self._threads - self.concurrency + 1, 1)  # each caller is a thread too
        return OnnxruntimeSession(self._graph, [CPU], threads)

    def _open_openvino(self, stream_count: int) -> Session:
        return OpenVinoSession(
            self._graph, self._threads, stream_count, _render_references, self._outputs_agree
        )

    def _outputs_agree(self, expected: np.ndarray, actual: np.ndarray) -> bool:
        expected, actual = (self._select_candidates(x[0], -np.inf) for x in (expected, actual))
        if expected.shape != actual.shape:
            return False
        best = np.argsort(-expected[:, 4])[:_COMPARED_ANCHOR_COUNT]
        return bool(
            abs(expected[:, 4] - actual[:, 4]).max() <= _MAX_SCORE_ERROR
            and compute_iou(expected[best, :4], actual[best, :4]).mean() >= _MIN_MEAN_IOU
        )


def _render_references(shape: tuple[int, ...]) -> list[np.ndarray]:
    letterbox = Letterbox((320, 320), (shape[2], shape[1]))
    rng = np.random.default_rng(0)
    scenes = (render_scene(rng, 320)[0] for _ in range(_REFERENCE_SCENE_COUNT))
    return [np.resize(letterbox.apply(scene), shape) for scene in scenes]


def _inspect_graph(graph: bytes, path: Path) -> tuple[OnnxMetadata, list[Any]]:
    """Return the metadata and the input's shape, with None for an open dimension."""
    try:
        session = onnxruntime_session.open_session(graph, threads=1, optimize=False)
    except JaxdetError:
        raise
    except Exception as error:  # onnxruntime's exceptions have no narrower base class
        raise FileError(path, f"onnxruntime cannot load it: {str(error)[:300]}") from None
    input_shapes, output_shapes = (
        [[size if isinstance(size, int) else None for size in value.shape] for value in values]
        for values in (session.get_inputs(), session.get_outputs())
    )
    try:
        metadata = OnnxMetadata.parse(session.get_modelmeta().custom_metadata_map)
        metadata.check_shapes(input_shapes, output_shapes)
    except (ValueError, LookupError, SyntaxError, TypeError, RecursionError) as error:
        reason = f"its metadata has no {error}" if isinstance(error, KeyError) else error
        message = f"not a YOLO detector exported by jaxdet or Ultralytics: {reason}"
        raise FileError(path, message) from None
    return metadata, input_shapes[0]
