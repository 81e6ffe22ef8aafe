"""Scoring the monitor's verdicts against labelled workers, by their height."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxdet.core.assignment import match_pairs
from jaxdet.core.boxes import compute_iou
from jaxdet.core.detections import Detections
from jaxdet.core.errors import JaxdetError
from jaxdet.core.names import index_names
from jaxdet.data.dataset import Dataset
from jaxdet.data.relabelling import relabel_dataset
from jaxdet.io.image_io import Rgb
from jaxdet.monitoring.analysis.association import Judgement, associate_detections, create_findings
from jaxdet.monitoring.analysis.body import Body, Box
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer, WorkerObservation
from jaxdet.monitoring.site_config import Site

MIN_IOU = 0.4
HEIGHT_BANDS = (0, 64, 128, 256)  # each one's minimum, in pixels
LABELS = ("worn", "missing")
OUTCOMES = ("worn", "missing", "unobservable", "undetected")
_SUFFIXES = {"worn": "on", "missing": "off"}


class LabelledWorker(NamedTuple):
    """A person in the ground truth.

    `items` has one of `LABELS` for each item whose state is known.
    """

    box: Box
    items: dict[str, str]


@dataclass
class VerdictScores:
    """The result of `jaxdet.evaluate_verdicts`.

    `counts` has the number of workers for each (item, height band, label, outcome).
    """

    counts: Counter[tuple[str, int, str, str]] = field(default_factory=Counter)

    def add_image(
        self, workers: Sequence[LabelledWorker], observations: Sequence[WorkerObservation]
    ) -> None:
        observations = [
            observation for observation in observations if not observation.is_low_confidence
        ]
        matches = match_boxes([x.box for x in workers], [x.body.box for x in observations])
        for index, worker in enumerate(workers):
            height = max(worker.box[3] - worker.box[1], 0)
            band = max(minimum for minimum in HEIGHT_BANDS if minimum <= round(height, 2))
            for item, label in worker.items.items():
                is_matched = index in matches
                outcome = observations[matches[index]].items[item].verdict if is_matched else None
                self.counts[item, band, label, outcome or "undetected"] += 1

    def count_outcomes(
        self, item: str, label: str, bands: Collection[int] = HEIGHT_BANDS[1:]
    ) -> dict[str, int]:
        """Count each outcome; by default, for the workers who are at least 64 pixels tall."""
        return {
            outcome: sum(self.counts[item, band, label, outcome] for band in bands)
            for outcome in OUTCOMES
        }

    def to_json(self) -> list[dict[str, Any]]:
        """Return a row for each item, label and height band that has a worker."""
        keys = sorted({(item, label, band) for item, band, label, _ in self.counts})
        return [
            {"item": item, "label": label, "min_height": band}
            | self.count_outcomes(item, label, [band])
            for item, label, band in keys
        ]


def match_boxes(labelled_boxes: Sequence[Box], boxes: Sequence[Box]) -> dict[int, int]:
    """Match one to one at `MIN_IOU`, and return the index in `boxes` for each matched label."""
    overlaps = compute_iou(np.reshape(labelled_boxes, (-1, 1, 4)), np.reshape(boxes, (1, -1, 4)))
    return dict(match_pairs(overlaps * (overlaps >= MIN_IOU)))


def index_worker_classes(
    class_names: Sequence[str], items: Collection[str]
) -> dict[int, tuple[str, str]]:
    """Return the item and label of each class named `ITEM_on` or `ITEM_off`, by class index."""
    keys = [(item, label) for item in items for label in LABELS]
    indices = index_names([f"{item}_{_SUFFIXES[label]}" for item, label in keys], class_names)
    return {index: key for index, key in zip(indices, keys, strict=True) if index >= 0}


def read_workers(labels: Detections, rgb: Rgb, analyzer: FrameAnalyzer) -> list[LabelledWorker]:
    """Return an image's workers, from per-person labels or else from boxes of people and items."""
    if not _has_worker_classes(labels.names, analyzer):
        size = (rgb.shape[1], rgb.shape[0])
        return _associate_labels(labels.remap_classes(analyzer.detector.names), size, analyzer.site)
    class_roles = index_worker_classes(labels.names, analyzer.site.require)
    items_by_box = defaultdict[Box, dict[str, str]](dict)
    for box, class_index in zip(labels.boxes.tolist(), labels.classes.tolist(), strict=True):
        items_by_box[tuple(box)].update(
            [class_roles[class_index]] if class_index in class_roles else []
        )
    return [LabelledWorker(box, items) for box, items in items_by_box.items()]


def _associate_labels(
    labels: Detections, size: tuple[int, int], site: Site
) -> list[LabelledWorker]:
    """Return each labelled person, with the items whose labelled boxes lie on them."""
    boxes = labels[labels.labels.isin(site.person)].boxes.tolist()
    bodies = [Body(tuple(box), 1.0, None, size) for box in boxes]
    workers = [LabelledWorker(body.box, {}) for body in bodies]
    for name, item in site.require.items():
        thresholds = site.get_thresholds(name)
        findings = create_findings(bodies, item, scale=1)
        associate_detections(findings, bodies, labels, item, thresholds)
        for worker, sides in zip(workers, findings, strict=True):
            judgement = Judgement.from_findings(sides, thresholds)
            if judgement.is_detected and judgement.verdict in LABELS:
                worker.items[name] = judgement.verdict
    return workers


def score_verdicts(
    analyzer: FrameAnalyzer, dataset: Dataset, split: str, skip_invalid: bool
) -> VerdictScores:
    site = analyzer.site
    dataset = relabel_dataset(dataset, analyzer.detector.relabelling)
    scores = VerdictScores()
    images = dataset.splits[split].decode(
        lambda sample, rgb: (sample, rgb), skip_invalid=skip_invalid
    )
    for sample, rgb, observations in analyzer.stream(images):
        labels = sample.get_labels((rgb.shape[1], rgb.shape[0]), dataset.classes)
        has_workers = site.person or _has_worker_classes(dataset.classes, analyzer)
        scores.add_image(
            read_workers(labels, rgb, analyzer) if has_workers else [], observations or []
        )
    if not scores.counts:
        item = next(iter(site.require))
        raise JaxdetError(
            f"no worker in the {split} split has a label for {list(site.require)}. Label each "
            f"person's box as '{item}_on' or '{item}_off', or box people and items with the "
            f"model's classes; the dataset has {list(dataset.classes)}"
        )
    return scores


def _has_worker_classes(class_names: Sequence[str], analyzer: FrameAnalyzer) -> bool:
    """Return whether the classes label people.

    A `helmet_on` that the model detects labels an item.
    """
    indices = index_worker_classes(class_names, analyzer.site.require)
    names = [class_names[index] for index in indices]
    return bool(names) and max(index_names(names, analyzer.detector.names)) < 0
