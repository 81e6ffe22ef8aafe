"""Opening a model as a `Detector`."""

import functools
import importlib.util
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from jaxdet.api.common import Location, has_jax, require_jax
from jaxdet.core import bundled_assets
from jaxdet.core.console import logger
from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.core.letterbox import Size, get_canvas_size
from jaxdet.inference.detector import CONFIDENCE, Detector
from jaxdet.inference.nms import MAX_DETECTIONS, OVERLAP
from jaxdet.inference.onnx.backend import OnnxBackend, Runtime

if TYPE_CHECKING:
    from jaxdet.models.backend import JaxBackend
    from jaxdet.models.model import Model

MAX_THREADS = 1024

_BUNDLED_MODEL_NOTICE = "Using the bundled model. Check its results on your own footage."
_EXPORT_ADVICE = " Or run `jaxdet export` on another machine, and use the ONNX file here."
_ACCELERATOR_PACKAGES = ("jax_plugins", "libtpu")


def load(
    model: Location,
    *,
    image_size: Size | None = None,
    confidence: float = CONFIDENCE,
    iou: float = OVERLAP,
    classes: Sequence[str] | str | None = None,
    max_detections: int = MAX_DETECTIONS,
    tile: int | None = None,
    device: str = "auto",
    runtime: Runtime = "auto",
    threads: int | None = None,
) -> Detector:
    """Open a run directory, a weights file, an ONNX file, an Ultralytics `.pt`, or "ppe".

    Args:
        image_size: the longer side that images are scaled to, or a fixed (width, height); by
            default, the one it was trained or exported at.
        confidence: the score that a detection must exceed.
        iou: the overlap above which NMS drops the lower-scoring of two boxes of one class.
        classes: the names of the classes to report; by default, all.
        max_detections: the most to report for one image.
        tile: also look at overlapping tiles of this many of the image's pixels a side.
        device: "auto", "cpu", "gpu" or "tpu".
        runtime: "onnxruntime", "openvino" or, for weights, "jax". On a CPU, "auto" runs an ONNX
            file in OpenVINO if it is installed, and converts most weights for onnxruntime.
        threads: the most CPU threads for the network. For JAX, this holds for the whole process,
            and only if JAX has not run in it yet.
    """
    if runtime not in get_args(Runtime):
        raise JaxdetError(f"runtime must be one of {get_args(Runtime)}, not {runtime!r}")
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise JaxdetError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
    if isinstance(classes, str):
        classes = [classes]
    path = bundled_assets.resolve_model_path(model)
    if path == bundled_assets.MODEL:
        logger.info(_BUNDLED_MODEL_NOTICE)
    detector = _open_model(path, image_size, device, runtime, threads)
    return replace(
        detector,
        confidence=confidence,
        iou=iou,
        classes=None if classes is None else tuple(classes),
        max_detections=max_detections,
        tile=tile,
    )


class ConvertedBackend(OnnxBackend):
    """A model's ONNX graph, which keeps the model for operations that require its weights."""

    def __init__(self, get_model: Callable[[], "Model"], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._get_model = get_model

    @functools.cached_property
    def _weights(self) -> "JaxBackend":
        model = self._get_model()
        from jaxdet.models.backend import JaxBackend
        from jaxdet.runtime.devices import open_devices

        return JaxBackend(model, open_devices("cpu")[0])

    @property
    def model(self) -> "Model":
        return self._weights.model

    def save(self, path: Path) -> None:
        self._weights.save(path)

    def compute_heatmap(self, canvas: np.ndarray, confidence: float) -> np.ndarray:
        return self._weights.compute_heatmap(canvas, confidence)


def _open_model(
    path: Path, size: Size | None, device: str, runtime: Runtime, threads: int | None
) -> Detector:
    options = (device, runtime, threads)
    if path in bundled_assets.MODELS.values() and not _prefers_jax(device, runtime):
        file = path.with_suffix(".onnx")
        read_weights = functools.partial(_read_weights, path)
        return _open_onnx(ConvertedBackend(read_weights, file.read_bytes(), file, *options), size)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        return _open_weights(path, size, *options)
    if not path.is_file():
        raise FileError(path, "no such ONNX file")
    if runtime == "jax":
        raise FileError(path, "the runtime 'jax' runs weights, and not ONNX files")
    return _open_onnx(OnnxBackend(path.read_bytes(), path, *options), size)


def _prefers_jax(device: str, runtime: Runtime) -> bool:
    """Return whether JAX is requested, or may have an accelerator, without importing it."""
    if runtime != "auto":
        return runtime == "jax"
    has_plugin = any(map(importlib.util.find_spec, _ACCELERATOR_PACKAGES))
    return has_jax() and (device in ("gpu", "tpu") or (device == "auto" and has_plugin))


def _read_weights(path: Path) -> "Model":
    require_jax(_EXPORT_ADVICE)
    from jaxdet.models.weights.file import read_model

    return read_model(path)


def _open_weights(
    path: Path, size: Size | None, device: str, runtime: Runtime, threads: int | None
) -> Detector:
    require_jax(_EXPORT_ADVICE)
    from jaxdet.exporting.conversion import convert_model
    from jaxdet.models.backend import create_detector
    from jaxdet.runtime.devices import open_devices

    if threads:
        os.environ["PJRT_NPROC"] = str(threads)  # the size of XLA's thread pool
    first_device = open_devices(device)[0]
    model = _read_weights(path)
    if runtime == "jax" or (runtime == "auto" and first_device.platform != "cpu"):
        return create_detector(model, first_device, size)
    if graph := convert_model(model):
        # Unless it is requested, OpenVINO's bfloat16 must not make scores differ from validation's.
        options = ("cpu", "onnxruntime") if runtime == "auto" else (device, runtime)
        return _open_onnx(ConvertedBackend(lambda: model, graph, path, *options, threads), size)
    if runtime != "auto":
        raise FileError(path, f"{runtime} needs this model as an ONNX file; use `jaxdet export`")
    return create_detector(model, first_device, size)


def _open_onnx(backend: OnnxBackend, size: Size | None) -> Detector:
    path = backend.path
    if backend.size and size is not None and get_canvas_size(size) != backend.size:
        raise FileError(
            path, "takes only {}x{} pixels; export again for others".format(*backend.size)
        )
    logger.info(f"Running {path.name} in {backend.description}.")
    return Detector(
        backend,
        backend.names,
        backend.size or size or backend.default_side,
        relabelling=backend.relabelling,
        class_scores=backend.class_scores,
    )
