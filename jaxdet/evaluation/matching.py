"""Precision, recall and the confusion matrix, from matching detections to labels at IoU 0.5."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from jaxdet.core.boxes import compute_iou
from jaxdet.core.detections import Detections

MIN_IOU = 0.5
CONFIDENCES = np.linspace(0, 1, 1000)
_SMOOTHING = 101


def match_detections(
    detections: Detections, labels: Detections, *, same_class: bool, min_iou: float = MIN_IOU
) -> Int[np.ndarray, " detections"]:
    """Return each detection's label index, or -1, matching greedily in order of confidence."""
    overlaps = compute_iou(detections.boxes[:, None], labels.boxes[None])
    if same_class:
        overlaps *= detections.classes[:, None] == labels.classes[None]
    matches = np.full(len(detections), -1)
    candidates = np.flatnonzero((overlaps >= min_iou).any(axis=1))
    for row in candidates[np.argsort(-detections.scores[candidates], kind="stable")]:
        column = overlaps[row].argmax()
        if overlaps[row, column] >= min_iou:
            matches[row] = column
            overlaps[:, column] = 0
    return matches


@dataclass(frozen=True)
class ConfidenceCurves:
    """Each class's precision and recall over the detections that reach each of `CONFIDENCES`.

    Where a class has no such detection, its precision counts as 0.
    """

    precision: Float[np.ndarray, "classes confidences"]
    recall: Float[np.ndarray, "classes confidences"]
    label_counts: Int[np.ndarray, " classes"]

    @property
    def f1(self) -> Float[np.ndarray, "classes confidences"]:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12)

    def find_best_index(self) -> int:
        """Return the index of the confidence with the highest smoothed mean F1."""
        mean = self.f1[self.label_counts > 0].mean(axis=0)
        padded = np.pad(mean, _SMOOTHING // 2, mode="edge")
        return int(np.convolve(padded, np.ones(_SMOOTHING), mode="valid").argmax())


def compute_confidence_curves(
    detections: Sequence[Detections], labels: Sequence[Detections]
) -> ConfidenceCurves:
    count = len(labels[0].names)
    pairs = zip(detections, labels, strict=True)
    is_correct = np.concatenate([match_detections(*pair, same_class=True) >= 0 for pair in pairs])
    classes = np.concatenate([image.classes for image in detections])
    scores = np.concatenate([image.scores for image in detections])
    cells = classes * len(CONFIDENCES) + np.searchsorted(CONFIDENCES, scores, side="right") - 1

    def count_above_thresholds(cells: np.ndarray) -> np.ndarray:
        histogram = np.bincount(cells, minlength=count * len(CONFIDENCES)).reshape(count, -1)
        return histogram[:, ::-1].cumsum(axis=1)[:, ::-1]

    true_positives = count_above_thresholds(cells[is_correct])
    label_counts = np.bincount(np.concatenate([image.classes for image in labels]), minlength=count)
    return ConfidenceCurves(
        true_positives / np.maximum(count_above_thresholds(cells), 1),
        true_positives / np.maximum(label_counts, 1)[:, None],
        label_counts,
    )


def compute_confusion_matrix(
    results: Sequence[Detections], labels: Sequence[Detections], confidence: float
) -> Int[np.ndarray, "true predicted"]:
    """Count by true and predicted class. The last row and column are the background.

    Detections of the right class are matched first, so a vest is not confused with a person.
    """
    background = len(labels[0].names)
    matrix = np.zeros((background + 1, background + 1), np.int64)
    for detections, ground_truth in zip(results, labels, strict=True):
        detections = detections[detections.scores >= confidence]
        for same_class in (True, False):
            matches = match_detections(detections, ground_truth, same_class=same_class)
            is_matched = matches >= 0
            np.add.at(
                matrix,
                (ground_truth.classes[matches[is_matched]], detections.classes[is_matched]),
                1,
            )
            detections = detections[~is_matched]
            ground_truth = ground_truth[~np.isin(np.arange(len(ground_truth)), matches)]
        np.add.at(matrix[background], detections.classes, 1)
        np.add.at(matrix[:, background], ground_truth.classes, 1)
    return matrix
