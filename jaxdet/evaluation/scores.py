"""Every score of a set of detections against its labels."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jaxdet.core.class_scores import RECALL_CONFIDENCE, ClassScores
from jaxdet.core.detections import Detections
from jaxdet.core.errors import JaxdetError
from jaxdet.evaluation import bootstrap
from jaxdet.evaluation.average_precision import (
    SIZES,
    compute_keypoint_table,
    compute_precision_table,
)
from jaxdet.evaluation.matching import (
    CONFIDENCES,
    compute_confidence_curves,
    compute_confusion_matrix,
)

SCORING_CONFIDENCE = 0.001  # detections down to this one count towards AP


class Scores:
    """Scores as fractions. Means are over the classes that have labels.

    Attributes:
        map50: mean average precision at IoU 0.5.
        map: the same, averaged over IoU 0.50, 0.55 … 0.95.
        confidence: the threshold with the best mean F1.
        precision, recall, f1: at that threshold and IoU 0.5.
        keypoints: `keypoint_map50` and `keypoint_map`, by OKS, if both sides have the same ones.
        leaks: how many of the images recur in a split that the model has seen.
    """

    def __init__(
        self,
        detections: Sequence[Detections],
        labels: Sequence[Detections],
        leaked: Collection[int] = (),
    ) -> None:
        """Score one `Detections` of each kind for each image. Classes are matched by name."""
        self._leaked = set(leaked)
        self.leaks = len(leaked)
        self.names = labels[0].names
        self._detections = [image.remap_classes(self.names) for image in detections]
        self._labels = labels
        self.table = compute_precision_table(self._detections, labels)
        self.curves = compute_confidence_curves(self._detections, labels)
        self.map50 = self.table.average(iou50=True) or 0.0
        self.map = self.table.average() or 0.0
        self._best = self.curves.find_best_index()
        self.confidence = float(CONFIDENCES[self._best])
        labelled = self.curves.label_counts > 0
        self.precision = float(self.curves.precision[labelled, self._best].mean())
        self.recall = float(self.curves.recall[labelled, self._best].mean())
        self.f1 = float(self.curves.f1[labelled, self._best].mean())
        self.keypoints: dict[str, float] = {}
        predicted = detections[0].keypoints
        expected = labels[0].keypoints
        if (
            predicted is not None
            and expected is not None
            and predicted.shape[1] == expected.shape[1]
        ):
            table = compute_keypoint_table(self._detections, labels)
            self.keypoints["keypoint_map50"] = table.average(iou50=True) or 0.0
            self.keypoints["keypoint_map"] = table.average() or 0.0

    def __repr__(self) -> str:
        return f"Scores(map50={self.map50:.4f}, map={self.map:.4f}, f1={self.f1:.4f})"

    @functools.cached_property
    def confusion(self) -> np.ndarray:
        """Counts at `confidence`: a row for each true class, then one for the background."""
        return compute_confusion_matrix(self._detections, self._labels, self.confidence)

    @functools.cached_property
    def headline(self) -> "Scores":
        """The scores of the images that are not leaks; of all, if none of those has a label."""
        kept = [index for index in range(len(self._labels)) if index not in self._leaked]
        if not self.leaks or not any(len(self._labels[index]) for index in kept):
            return self
        return Scores([self._detections[i] for i in kept], [self._labels[i] for i in kept])

    @property
    def without_leaks(self) -> dict[str, float | None]:
        """`map50`, `map` and any keypoint scores of `headline`; None if that includes leaks."""
        scores = {"map50": self.headline.map50, "map": self.headline.map, **self.headline.keypoints}
        return {key: None if self.headline.leaks else value for key, value in scores.items()}

    @property
    def classes(self) -> dict[str, dict[str, Any]]:
        """Scores by class; None where a class has no labels."""
        curves = self.curves
        at_best = {"precision": curves.precision, "recall": curves.recall, "f1": curves.f1}
        return {
            name: {"labels": int(count), **self._compute_ap(class_id=index)}
            | {key: float(c[index, self._best]) if count else None for key, c in at_best.items()}
            for index, (name, count) in enumerate(zip(self.names, curves.label_counts, strict=True))
        }

    @property
    def class_scores(self) -> ClassScores:
        """The per-class scores that a weights file records."""
        recalls = self.curves.recall[:, np.searchsorted(CONFIDENCES, RECALL_CONFIDENCE)].tolist()
        return {
            name: {
                "labels": scores["labels"],
                "map50": round(scores["map50"] or 0.0, 3),
                "recall": round(recall, 3),
            }
            for (name, scores), recall in zip(self.classes.items(), recalls, strict=True)
        }

    @property
    def sizes(self) -> dict[str, dict[str, float | None]]:
        """AP by COCO's object sizes; None where there is no object of a size."""
        return {size: self._compute_ap(size=size) for size in SIZES}

    def compute_intervals(self, baseline: "Scores | None" = None) -> dict[str, dict[str, float]]:
        """Return the `value` of `map50` and `map` without leaks, and its 95% `low` and `high`.

        The intervals cover the choice of images, and not that of a training seed.

        Args:
            baseline: another model's scores on the same images, to subtract in each resample.
        """
        operands = [self.headline] if baseline is None else [self.headline, baseline.headline]
        if baseline is not None and not self.headline._has_labels_of(baseline.headline):
            raise JaxdetError("the baseline was scored on other images or classes than the model")
        intervals = {}
        for key in ("map50", "map"):
            value = np.subtract.reduce([getattr(scores, key) for scores in operands])
            resampled = np.subtract.reduce([scores._resampled_map[key] for scores in operands])
            low, high = bootstrap.compute_percentile_interval(resampled)
            intervals[key] = {"value": float(value), "low": low, "high": high}
        return intervals

    def to_json(self) -> dict[str, Any]:
        overall = ("map50", "map", "precision", "recall", "f1", "confidence", "classes", "sizes")
        return {key: getattr(self, key) for key in overall} | {
            **self.keypoints,
            "leaks": self.leaks,
            "without_leaks": self.without_leaks,
            "images": len(self._labels),
            "confusion": self.confusion.tolist(),
        }

    @functools.cached_property
    def _resampled_map(self) -> dict[str, np.ndarray]:
        image_weights = bootstrap.draw_image_weights(len(self._labels))
        return bootstrap.compute_resampled_map(self._detections, self._labels, image_weights)

    def _has_labels_of(self, other: "Scores") -> bool:
        return len(self._labels) == len(other._labels) and all(
            np.array_equal(first.boxes, second.boxes)
            and np.array_equal(first.labels, second.labels)
            for first, second in zip(self._labels, other._labels, strict=True)
        )

    def _compute_ap(self, **part: Any) -> dict[str, float | None]:
        return {"map50": self.table.average(iou50=True, **part), "map": self.table.average(**part)}
