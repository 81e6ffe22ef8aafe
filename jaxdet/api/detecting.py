"""Using a trained detector: loading it, predicting with it and scoring it."""

import contextlib
import importlib
import os
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jaxdet.api.common import Location
from jaxdet.api.loading import load
from jaxdet.core.errors import JaxdetError
from jaxdet.data.reading import find_split_leaks, read_dataset
from jaxdet.evaluation.evaluate import score_detector
from jaxdet.evaluation.scores import Scores
from jaxdet.inference.detector import Detector
from jaxdet.inference.prediction import Prediction, Predictor
from jaxdet.inference.sources import Source, create_camera_source, find_sources
from jaxdet.io.files import write_json
from jaxdet.io.video.camera import Camera
from jaxdet.io.video.sampling import check_frame_rate


def predict(
    model: Location | Detector,
    *sources: Location,
    out: Location | None = None,
    heatmap: bool = False,
    max_fps: float | None = None,
    skip_invalid: bool = False,
    on_result: Callable[[Prediction], object] | None = None,
) -> list[Prediction]:
    """Detect in images, videos and directories of them. See `predict_each`.

    Args:
        on_result: is called with each prediction as soon as it is ready.
    """
    predictions = []
    iterator = predict_each(
        model, *sources, out=out, heatmap=heatmap, max_fps=max_fps, skip_invalid=skip_invalid
    )
    with contextlib.closing(iterator):
        for prediction in iterator:
            predictions.append(prediction)
            if on_result is not None:
                on_result(prediction)
    return predictions


def predict_each(
    model: Location | Detector,
    *sources: Location,
    out: Location | None = None,
    heatmap: bool = False,
    max_fps: float | None = None,
    skip_invalid: bool = False,
) -> Generator[Prediction, None, None]:
    """Yield a prediction for each image and frame, and keep none: a camera's never end.

    Args:
        model: what `load` takes, or what it returns, for settings other than its defaults.
        sources: images, videos and directories; or one address, such as rtsp://… or /dev/video0.
        out: a directory for the drawn images and videos, and `predictions.jsonl`.
        heatmap: tint what is drawn with `Detector.heatmap`.
        max_fps: the most frames to take from each second of a video; by default, all.
        skip_invalid: list the files that cannot be read, instead of raising after the rest.
    """
    if not sources:
        raise JaxdetError("name at least one image, video or directory")
    if heatmap and out is None:
        raise JaxdetError("heatmaps are drawn on images, so they need a directory: pass --out")
    directory = None if out is None else Path(out).expanduser()
    plan = _plan_sources([os.fspath(source) for source in sources], directory)
    check_frame_rate(max_fps)
    yield from Predictor(_open_detector(model), heatmap, max_fps).run(plan, directory, skip_invalid)


def evaluate(
    model: Location | Detector,
    *,
    data: Location,
    split: str = "val",
    classes: Mapping[str, Any] | None = None,
    out: Location | None = None,
    skip_invalid: bool = False,
) -> Scores:
    """Score a detector on a split, whatever confidence it was loaded with.

    Args:
        model: what `load` takes, or what it returns, for settings other than its defaults.
        classes: changes to the dataset's classes, as for `train`: `rename` and `drop`.
        out: a directory for `scores.json`, the precision–recall curves and the confusion matrix.
        skip_invalid: go on without the images that cannot be used, and list them.
    """
    from jaxdet.data.class_mapping import validate_classes

    detector = _open_detector(model)
    dataset = read_dataset(data, [split], keypoints=detector.backend.keypoints > 0)
    mapped = validate_classes(classes or {}).apply(dataset)
    with ThreadPoolExecutor(1) as executor:  # loading and compiling a network leave cores idle
        leaks = executor.submit(find_split_leaks, data, dataset, split)
        if out is not None:
            executor.submit(importlib.import_module, "jaxdet.evaluation.plots")
        scores = score_detector(
            detector, mapped, split, skip_invalid=skip_invalid, get_leaks=leaks.result
        )
    if out is not None:
        from jaxdet.evaluation.plots import write_plots  # Matplotlib is slow to import

        directory = Path(out).expanduser()
        write_json(directory / "scores.json", scores.to_json())
        write_plots(scores.headline, directory)
    return scores


def _plan_sources(names: list[str], output_directory: Path | None) -> list[Source]:
    cameras = [Camera(name) for name in names if Camera.is_address(name)]
    if cameras and len(names) > 1:
        raise JaxdetError(f"{cameras[0]} may never end, so it must be the only source")
    if cameras:
        return [create_camera_source(cameras[0])]
    return find_sources([Path(name).expanduser() for name in names], output_directory).sources


def _open_detector(model: Location | Detector) -> Detector:
    return model if isinstance(model, Detector) else load(model)
