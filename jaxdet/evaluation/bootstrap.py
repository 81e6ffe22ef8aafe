"""Confidence intervals for mAP, by resampling the images with replacement.

`hotcoco.compare` also bootstraps, but its intervals are about a fifth narrower than those from
scoring each resample in full.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdet.core.detections import Detections
from jaxdet.evaluation.average_precision import DETECTIONS_PER_CLASS
from jaxdet.evaluation.matching import match_detections

RESAMPLE_COUNT = 1000
_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALL_THRESHOLDS = np.linspace(0, 1, 101)
_MAX_BLOCK_SIZE = 1 << 22  # resamples × detections in memory at once


def draw_image_weights(image_count: int) -> Int[np.ndarray, "resamples images"]:
    """Return how often each image occurs in each resample. Equal counts give equal resamples."""
    probabilities = np.full(image_count, 1 / image_count)
    return np.random.default_rng(0).multinomial(image_count, probabilities, RESAMPLE_COUNT)


def compute_percentile_interval(values: Float[np.ndarray, " resamples"]) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)


def compute_resampled_map(
    detections: Sequence[Detections],
    labels: Sequence[Detections],
    image_weights: Int[np.ndarray, "resamples images"],
) -> dict[str, Float[np.ndarray, " labelled_resamples"]]:
    """Return `map50` and `map` for each resample that has a label."""
    detections = list(map(_select_top_per_class, detections))
    is_correct = np.concatenate(
        [
            [match_detections(*pair, same_class=True, min_iou=iou) >= 0 for iou in _IOU_THRESHOLDS]
            for pair in zip(detections, labels, strict=True)
        ],
        axis=1,
    )
    image_indices = np.repeat(np.arange(len(detections)), list(map(len, detections)))
    class_ids = np.concatenate([image.classes for image in detections])
    order = np.argsort(-np.concatenate([image.scores for image in detections]), kind="stable")
    class_count = len(labels[0].names)
    label_counts = image_weights @ [np.bincount(x.classes, minlength=class_count) for x in labels]

    totals = np.zeros((len(image_weights), len(_IOU_THRESHOLDS)))
    for class_id in np.flatnonzero(label_counts.any(axis=0)):
        rows = order[class_ids[order] == class_id]
        block_size = max(_MAX_BLOCK_SIZE // max(len(rows), 1), 1)
        for start in range(0, len(image_weights), block_size):
            block = slice(start, start + block_size)
            totals[block] += _compute_weighted_ap(
                is_correct[:, rows],
                image_weights[block].take(image_indices[rows], axis=1),
                label_counts[block, class_id],
            )
    labelled_class_counts = np.count_nonzero(label_counts, axis=1)
    has_labels = labelled_class_counts > 0
    means = totals[has_labels] / labelled_class_counts[has_labels, None]
    return {"map50": means[:, 0], "map": means.mean(axis=1)}


def _select_top_per_class(detections: Detections) -> Detections:
    order = np.lexsort((-detections.scores, detections.classes))
    sorted_classes = detections.classes[order]
    ranks = np.arange(len(order)) - np.searchsorted(sorted_classes, sorted_classes)
    return detections[order[ranks < DETECTIONS_PER_CLASS]]


def _compute_weighted_ap(
    is_correct: Bool[np.ndarray, "thresholds detections"],
    weights: Int[np.ndarray, "resamples detections"],
    label_counts: Int[np.ndarray, " resamples"],
) -> Float[np.ndarray, "resamples thresholds"]:
    """Return COCO's AP for one class, whose detections are in order of confidence."""
    detection_counts = weights.cumsum(axis=1)
    results = []
    for mask in is_correct:
        true_positives = weights[:, mask].cumsum(axis=1)
        precision = true_positives / np.maximum(detection_counts[:, mask], 1)
        envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        recall = true_positives / np.maximum(label_counts, 1)[:, None]
        reached_counts = np.searchsorted(_RECALL_THRESHOLDS, recall, side="right")
        results.append((envelope * np.diff(reached_counts, axis=1, prepend=0)).sum(axis=1))
    return np.column_stack(results) / len(_RECALL_THRESHOLDS)
