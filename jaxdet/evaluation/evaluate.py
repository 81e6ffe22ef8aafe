"""Scoring a detector on a split of a dataset."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxdet.core.console import logger
from jaxdet.core.detections import Detections
from jaxdet.core.errors import JaxdetError
from jaxdet.core.names import index_names
from jaxdet.data.dataset import Dataset, Sample
from jaxdet.data.relabelling import relabel_dataset
from jaxdet.evaluation.scores import SCORING_CONFIDENCE, Scores
from jaxdet.inference.detector import Detector, Views
from jaxdet.io.image_io import Rgb


def score_detector(
    detector: Detector,
    dataset: Dataset,
    split: str,
    *,
    skip_invalid: bool = False,
    get_leaks: Callable[[], Collection[Path]] = tuple,
) -> Scores:
    """Score `detector` on `split`.

    Classes match by name, and those that the dataset lacks are ignored.
    """
    dataset = relabel_dataset(dataset, detector.relabelling)
    indices = index_names(dataset.classes, detector.names)
    if unknown := [name for name, index in zip(dataset.classes, indices, strict=True) if index < 0]:
        raise JaxdetError(
            f"the model does not know the dataset's classes {unknown}; "
            f"it knows {list(detector.names)}. Match them with --set classes.rename.OLD=NEW, or "
            "leave them out with --set classes.drop=NAME. For per-person labels, pass --verdicts."
        )

    actual = detector.backend.keypoints
    labelled = dataset.keypoint_schema and dataset.keypoint_schema.keypoints
    if actual and labelled and actual != labelled:
        logger.info(
            f"Only boxes are scored: the model has {actual} keypoints, and the labels {labelled}."
        )

    def prepare_sample(sample: Sample, rgb: Rgb) -> tuple[tuple[Detections, Sample], Views]:
        labels = sample.get_labels((rgb.shape[1], rgb.shape[0]), dataset.classes)
        return (labels, sample), detector.preprocess_image(rgb)

    images = dataset.splits[split].decode(prepare_sample, skip_invalid=skip_invalid)
    results = replace(detector, confidence=SCORING_CONFIDENCE, classes=None).stream(images)
    tags, all_detections = zip(*results, strict=True)
    labels, samples = zip(*tags, strict=True)
    detections = [
        sample.filter_detections(image_detections, dataset.classes)
        for sample, image_detections in zip(samples, all_detections, strict=True)
    ]
    leaks = get_leaks()
    leaked = [sample.image_path in leaks for sample in samples]
    return Scores(detections, labels, np.flatnonzero(leaked).tolist())
