"""The export pipeline: trace a model, convert its precision, verify it and write the ONNX file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from jaxdet.core.console import logger
from jaxdet.core.detections import Detections
from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.core.letterbox import get_canvas_size, select_canvas
from jaxdet.data.dataset import Dataset
from jaxdet.evaluation.evaluate import score_detector
from jaxdet.evaluation.scores import SCORING_CONFIDENCE, Scores
from jaxdet.exporting.checks import ReferenceOutputs
from jaxdet.exporting.graph import trace_graph
from jaxdet.exporting.half_precision import convert_to_float16
from jaxdet.exporting.serialization import ExportOptions, serialize_graph
from jaxdet.inference.detector import CONFIDENCE, Detector, LetterboxedImage
from jaxdet.inference.frame_sampling import spread_frames
from jaxdet.inference.onnx.backend import OnnxBackend
from jaxdet.inference.onnx.conventions import Precision
from jaxdet.inference.sources import Source
from jaxdet.io.files import read_text, write_atomically
from jaxdet.io.image_io import Rgb
from jaxdet.io.parallel_reading import report_errors
from jaxdet.models.model import Model

_CHECKED_IMAGE_SIZE = (1280, 720)  # not square, so that swapped axes show
CALIBRATION_IMAGES = 128
_MIN_REFERENCE_BOXES = 20
MAX_LOST_FRACTION = 0.25  # of mAP50-95; a file that loses more is broken rather than approximate


@dataclass(frozen=True)
class ExportResult:
    """A written file. It stands for its path wherever one is expected.

    Attributes:
        pixel_error, score_error: how far the graph is from the JAX model, before any INT8.
        scores: with a dataset, `map50` and `map` on val for float32, and for a lower precision.
        agreement: of an INT8 file, its mAP50 on the calibration images with the float32 file's
            detections as labels.
    """

    file: Path
    pixel_error: float
    score_error: float
    scores: dict[str, dict[str, float]]
    agreement: float | None

    def __fspath__(self) -> str:
        return str(self.file)


def export_model(
    model: Model,
    options: ExportOptions,
    out: Path,
    dataset: Dataset | None,
    calibration: Sequence[Source],
    skip_invalid: bool,
) -> ExportResult:
    labels = _prepare_labels_file(model, out) if options.layout == "deepstream" else None
    reference = ReferenceOutputs(
        model, options.layout, select_canvas(_CHECKED_IMAGE_SIZE, options.size)
    )
    fixed_size = None if isinstance(options.size, int) else options.size
    graph = trace_graph(model, options.layout, fixed_size, options.batch)
    files: dict[Precision, bytes] = {"float32": serialize_graph(graph, model, options, "float32")}
    errors = reference.compare_graph(files["float32"], options.batch, "float32")
    agreement = None
    if options.precision == "float16":
        files["float16"] = serialize_graph(convert_to_float16(graph), model, options, "float16")
        errors = reference.compare_graph(files["float16"], options.batch, "float16")
    elif options.precision == "int8":
        sources = calibration or _list_training_images(dataset)
        canvases = _load_calibration_images(sources, get_canvas_size(options.size), skip_invalid)
        logger.info(f"Calibrating on {len(canvases)} images.")
        files["int8"], agreement = _quantize_model(graph, model, options, canvases, out)

    scores: dict[str, dict[str, float]] = {}
    for precision, content in files.items() if dataset else ():
        backend = OnnxBackend(content, out, "cpu", "onnxruntime")
        detector = Detector(backend, model.names, options.size, relabelling=model.relabelling)
        metrics = score_detector(detector, dataset, "val", skip_invalid=skip_invalid)  # type: ignore[arg-type]
        scores[precision] = {"map50": metrics.map50, "map": metrics.map, **metrics.keypoints}
        if metrics.map < (1 - MAX_LOST_FRACTION) * scores["float32"]["map"]:
            raise JaxdetError(
                f"in {precision}, mAP50-95 falls from {100 * scores['float32']['map']:.1f} to "
                f"{100 * metrics.map:.1f}. No file was written."
            )
    write_atomically(out, files[options.precision])
    if labels:
        write_atomically(*labels)
    return ExportResult(out, *errors, scores, agreement)


def _quantize_model(
    graph: onnx.ModelProto, model: Model, options: ExportOptions, canvases: list[Rgb], out: Path
) -> tuple[bytes, float]:
    """Return the INT8 file and its agreement with float32, which needs no labels."""
    from jaxdet.exporting.quantization import quantize_graph  # slow to import

    def detect_objects(candidate: onnx.ModelProto, confidence: float) -> list[Detections]:
        backend = OnnxBackend(
            serialize_graph(candidate, model, options, "int8"), out, "cpu", "onnxruntime"
        )
        detector = Detector(backend, model.names, options.size, confidence)
        return detector.predict_batch(canvases, channels="rgb")

    reference = detect_objects(graph, SCORING_CONFIDENCE)
    all_scores = np.sort(np.concatenate([[0], *(detections.scores for detections in reference)]))
    threshold = min(CONFIDENCE, all_scores[-min(_MIN_REFERENCE_BOXES, len(all_scores))])
    labels = [detections[detections.scores >= threshold] for detections in reference]
    if not any(map(len, labels)):
        raise JaxdetError("the model detects nothing in the calibration images; pass others")

    def measure_agreement(candidate: onnx.ModelProto) -> float:
        detections = detect_objects(candidate, SCORING_CONFIDENCE)
        classes = Scores(detections, labels).class_scores.values()
        return float(
            np.average([x["map50"] for x in classes], weights=[x["labels"] for x in classes])
        )

    batch = options.batch or 1
    quantized, agreement = quantize_graph(graph, options.target, canvases, batch, measure_agreement)
    if agreement < 1 - MAX_LOST_FRACTION:
        raise JaxdetError(
            f"in int8, the model keeps only {agreement:.0%} of its own detections' mAP50. No file "
            "was written; try --fp16."
        )
    return serialize_graph(quantized, model, options, "int8"), agreement


def _prepare_labels_file(model: Model, out: Path) -> tuple[Path, str]:
    """Return DeepStream's labels file and its text.

    DeepStream splits it at newlines and semicolons.
    """
    if model.keypoints:
        raise JaxdetError("DeepStream's layout has no field for keypoints")
    path = out.with_name("labels.txt")
    text = "".join(" ".join(name.replace(";", ",").split()) + "\n" for name in model.names)
    if path.exists() and read_text(path) != text:
        raise FileError(
            path, "holds other names, and would be overwritten; export to another directory"
        )
    return path, text


def _list_training_images(dataset: Dataset | None) -> list[Source]:
    assert dataset is not None
    return [Source(sample.image_path, False, Path()) for sample in dataset.splits["train"].samples]


def _load_calibration_images(
    sources: Sequence[Source], size: tuple[int, int], skip_invalid: bool
) -> list[Rgb]:
    errors: list[FileError] = []
    frames = spread_frames(sources, CALIBRATION_IMAGES, errors)
    canvases = [LetterboxedImage.from_rgb(frame.rgb, size).canvas for frame in frames]
    report_errors("the calibration images", errors, skip_invalid and bool(canvases))
    return canvases
