"""Exporting a model to ONNX."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from jaxdet.api.common import Location, require_jax
from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.core.letterbox import Size, get_canvas_size
from jaxdet.data.reading import read_dataset
from jaxdet.inference.detector import Detector
from jaxdet.inference.onnx.conventions import Layout, Precision
from jaxdet.inference.onnx.session import open_onnxruntime
from jaxdet.inference.sources import find_sources

if TYPE_CHECKING:
    from jaxdet.exporting.writing import ExportResult

MAX_BATCH = 256


def export(
    model: Location | Detector,
    *,
    out: Location,
    target: str = "onnxruntime",
    image_size: Size | None = None,
    batch_size: int | None = 1,
    layout: Layout = "ultralytics",
    precision: Precision = "float32",
    calibration: Sequence[Location] | Location = (),
    data: Location | None = None,
    skip_invalid: bool = False,
) -> "ExportResult":
    """Write an ONNX file, if it gives the same answers as the model.

    Args:
        target: "onnxruntime", "jetpack4", "jetpack5", "jetpack6" or "jetpack7".
        image_size: the longer side, by default the one that it was trained at; or a fixed (width,
            height). For TensorRT and DeepStream, one side means a fixed square.
        batch_size: None leaves it open.
        layout: of the output: "ultralytics", which Frigate and OpenCV also read, or "deepstream".
        precision: "float32", "float16", or "int8", which needs `calibration` or `data`.
        calibration: unlabelled images, videos and directories, for INT8.
        data: the file is scored on its val split. Its train split is the default calibration.
    """
    require_jax()
    open_onnxruntime()  # before jax2onnx imports it
    from jaxdet.exporting.serialization import ExportOptions
    from jaxdet.exporting.targets import TARGETS
    from jaxdet.exporting.writing import export_model
    from jaxdet.models.weights.file import read_model
    from jaxdet.runtime.devices import open_devices

    for name, value, choices in [
        ("target", target, tuple(TARGETS)),
        ("layout", layout, get_args(Layout)),
        ("precision", precision, get_args(Precision)),
    ]:
        if value not in choices:
            raise JaxdetError(f"the {name} must be one of {', '.join(choices)}, not '{value}'")
    if batch_size is not None and not 1 <= batch_size <= MAX_BATCH:
        raise JaxdetError(f"the batch size must be from 1 to {MAX_BATCH}, not {batch_size}")
    paths = [calibration] if isinstance(calibration, str | os.PathLike) else calibration
    if precision == "int8" and data is None and not paths:
        raise JaxdetError(
            "INT8 is calibrated on your own images: pass --calibration with images or video, or "
            "--data with a data.yaml"
        )
    if paths and precision != "int8":
        raise JaxdetError("--calibration is only for --int8")
    sources = find_sources([Path(path).expanduser() for path in paths], None).sources
    file = Path(out).expanduser()
    if file.suffix.lower() != ".onnx" or file.is_dir():
        raise FileError(file, "--out must name a file that ends in .onnx")

    open_devices("cpu")
    if not isinstance(model, Detector):
        loaded = read_model(model)
    elif hasattr(model.backend, "model"):
        loaded = model.backend.model
    else:
        raise JaxdetError("the detector was loaded from an ONNX file; export its weights instead")
    requested_size = loaded.image_size if image_size is None else image_size
    size: Size = get_canvas_size(requested_size)
    is_onnxruntime = not TARGETS[target].tensorrt and layout != "deepstream"
    if isinstance(requested_size, int) and is_onnxruntime and loaded.spec.exports_any_size:
        size = requested_size
    splits = ["train", "val"] if precision == "int8" and not sources else ["val"]
    dataset = None if data is None else read_dataset(data, splits, keypoints=loaded.keypoints > 0)
    options = ExportOptions(TARGETS[target], size, batch_size, layout, precision)
    return export_model(loaded, options, file, dataset, sources, skip_invalid)
