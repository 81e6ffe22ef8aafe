"""The commands that run a model on images."""

import contextlib
import os
from functools import partial
from pathlib import Path
from typing import Annotated

import tyro

from jaxdet.api import detecting, loading, monitoring
from jaxdet.cli import monitor_printing, printing
from jaxdet.cli.arguments import (
    Assignments,
    Device,
    ModelCode,
    ModelPath,
    Pixels,
    parse_size,
    register_model_code,
)
from jaxdet.core import bundled_assets
from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError
from jaxdet.inference.detector import CONFIDENCE
from jaxdet.inference.nms import MAX_DETECTIONS, OVERLAP
from jaxdet.inference.onnx.backend import Runtime


def evaluate(
    model_path: ModelPath,
    /,
    *,
    data: str,
    split: str = "val",
    intervals: bool = False,
    baseline: str | None = None,
    verdicts: bool = False,
    site: Path | None = None,
    config: Path | None = None,
    set: Assignments = [],  # noqa: B006
    image_size: Pixels = None,
    tile: int | None = None,
    out: Path | None = None,
    device: Device = "auto",
    runtime: Runtime = "auto",
    model_code: ModelCode = None,
    skip_invalid: bool = False,
    json: bool = False,
) -> None:
    """Score a detector on labelled images.

    Args:
        model_path: ppe, a run directory, a jaxdet weights file, an ONNX file or an Ultralytics .pt.
        data: A dataset's directory or zip, its data.yaml or annotation file, or tfds://NAME.
        split: train, val, test or all.
        intervals: Also give 95% intervals for mAP, by resampling the images.
        baseline: Another model to score on the same images, for the difference and its interval.
        verdicts: Score the monitor's verdict on each labelled worker, by height, and not boxes.
        site: The site file for --verdicts, which it implies. Unless set, a helmet and a vest.
        config: A training config, whose `classes` section is applied to the dataset.
        set: As for train: classes.rename.OLD=NEW, or classes.drop=NAME.
        image_size: Such as 640, or 640x384. Unless set, the model's own.
        tile: Also look at tiles of this many pixels a side, for small objects in large images.
        out: The directory for the plots. Unless set, eval-SPLIT in a run directory.
        device: Where to run.
        runtime: On a CPU, auto is onnxruntime or, for an ONNX file, OpenVINO if it is installed.
        model_code: The code of your own architecture, which its weights need.
        skip_invalid: Go on without the images that cannot be used, and list them.
        json: Print the scores as JSON.
    """
    from jaxdet.data.class_mapping import parse_class_settings

    register_model_code(model_code)
    classes = parse_class_settings(config, set).model_dump()
    if verdicts or site:
        size = parse_size(image_size)
        if out is not None or intervals or baseline or isinstance(size, tuple):
            raise JaxdetError(
                "--verdicts takes no --out, --intervals or --baseline, and one number as "
                "--image-size"
            )
        verdict_scores = monitoring.evaluate_verdicts(
            model_path,
            data=data,
            site=site,
            split=split,
            classes=classes,
            image_size=size,
            tile=tile,
            device=device,
            skip_invalid=skip_invalid,
        )
        monitor_printing.print_verdict_scores(verdict_scores, json)
        return
    run = bundled_assets.resolve_model_path(model_path)
    if out is None and run.is_dir() and os.access(run, os.W_OK):
        out = run / f"eval-{split}"
    load_model = partial(
        loading.load, image_size=parse_size(image_size), tile=tile, device=device, runtime=runtime
    )
    score_model = partial(
        detecting.evaluate, data=data, split=split, classes=classes, skip_invalid=skip_invalid
    )
    detector = load_model(model_path)
    baseline_detector = load_model(baseline) if baseline else None
    scores = score_model(detector, out=out)
    estimates = {"model": scores.compute_intervals()} if intervals or baseline else {}
    if baseline_detector is not None:
        baseline_scores = score_model(baseline_detector)
        estimates["baseline"] = baseline_scores.compute_intervals()
        estimates["difference"] = scores.compute_intervals(baseline_scores)
    printing.print_scores(scores, json, estimates)
    logger.info(f"The plots are in {out}." if out else "For plots, pass --out with a directory.")


def predict(
    model_path: ModelPath,
    sources: Annotated[list[str], tyro.conf.arg(metavar="SOURCE...")],
    /,
    *,
    out: Path | None = None,
    confidence: float = CONFIDENCE,
    iou: float = OVERLAP,
    classes: tuple[str, ...] | None = None,
    max_fps: float | None = None,
    image_size: Pixels = None,
    tile: int | None = None,
    max_detections: int = MAX_DETECTIONS,
    heatmap: bool = False,
    device: Device = "auto",
    runtime: Runtime = "auto",
    threads: int | None = None,
    model_code: ModelCode = None,
    skip_invalid: bool = False,
    json: bool = False,
) -> None:
    """Detect in images, videos, directories of them, or a live stream.

    Args:
        model_path: ppe, a run directory, a jaxdet weights file, an ONNX file or an Ultralytics .pt.
        sources: Images, videos and directories; or one address, such as rtsp://… or /dev/video0.
        out: A directory for the drawn images and videos, and predictions.jsonl.
        confidence: The score that a detection must exceed.
        iou: The overlap above which NMS drops the lower-scoring of two boxes of one class.
        classes: The names of the classes to report. Unless set, all.
        max_fps: The most frames to take from each second of a video. Unless set, all.
        image_size: Such as 640, or 640x384. Unless set, the model's own.
        tile: Also look at tiles of this many pixels a side, for small objects in large images.
        max_detections: The most to report for one image.
        heatmap: Tint the drawn images by what the detections rest on (Grad-CAM).
        device: Where to run.
        runtime: On a CPU, auto is onnxruntime or, for an ONNX file, OpenVINO if it is installed.
        threads: The most CPU threads for the network. Unless set, one for each core.
        model_code: The code of your own architecture, which its weights need.
        skip_invalid: Only list the images that cannot be read, and exit with 0.
        json: Print a line of JSON for each image or frame.
    """
    register_model_code(model_code)
    detector = loading.load(
        model_path,
        image_size=parse_size(image_size),
        tile=tile,
        confidence=confidence,
        iou=iou,
        classes=classes,
        max_detections=max_detections,
        device=device,
        runtime=runtime,
        threads=threads,
    )
    predictions = detecting.predict_each(
        detector, *sources, out=out, heatmap=heatmap, max_fps=max_fps, skip_invalid=skip_invalid
    )
    with contextlib.closing(predictions):
        for prediction in predictions:
            printing.print_prediction(prediction, json)
    if out is not None:
        logger.info(f"What was drawn is in {out}.")
