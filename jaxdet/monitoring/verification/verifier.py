"""Scoring each item a second time, in a crop that shows it at a standard size.

A detector errs most on the smallest and the largest items, and its errors are partly independent of
those in a crop, so the geometric mean of both scores is more reliable than either.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from jaxdet.core.boxes import compute_iou, xyxy_to_cxcywh
from jaxdet.core.detections import Detections, concatenate_detections
from jaxdet.core.letterbox import GREY, get_canvas_size
from jaxdet.inference.detector import Detector
from jaxdet.io.image_io import Rgb
from jaxdet.monitoring.site_config import Item
from jaxdet.monitoring.verification.crops import SAME_OBJECT_IOU, draw_crop, select_targets

MAX_CROP_SIDE = 128  # pixels, as the network sees it
MIN_FIRST_SCORE = 0.03  # of a class that the first pass did not report
MIN_SECOND_SCORE = 0.02  # beside a high first score, this still contradicts the opposite verdict


@dataclass(frozen=True)
class Verifier:
    """Scores detections again, each in a crop around it.

    `detector` is any model that has the verified items' classes.
    """

    detector: Detector

    @property
    def crop_side(self) -> int:
        return min(MAX_CROP_SIDE, *get_canvas_size(self.detector.image_size))

    def verify_item(self, item: Item, rgb: Rgb, detections: Detections) -> Detections:
        """Return `detections`, with new scores for the classes of `item`."""
        assert item.verification_crop is not None
        if not len(targets := select_targets(item, detections)):
            return detections
        class_ids = np.flatnonzero(np.isin(detections.names, item.worn + item.missing))
        second_scores = np.array(
            [
                _find_best_scores(box, crop_detections.remap_classes(detections.names), class_ids)
                for box, crop_detections in self._detect_around(
                    rgb, targets.boxes, item.verification_crop
                )
            ]
        )
        overlaps = compute_iou(detections.boxes[:, None], targets.boxes[None])
        is_verified = np.isin(detections.classes, class_ids)
        is_verified &= overlaps.max(axis=1) > SAME_OBJECT_IOU
        owners = overlaps.argmax(axis=1)[is_verified]
        columns = np.searchsorted(class_ids, detections.classes[is_verified])
        first_scores = np.zeros_like(second_scores)
        np.maximum.at(first_scores, (owners, columns), detections.scores[is_verified])

        scores = np.sqrt(np.maximum(first_scores, MIN_FIRST_SCORE) * second_scores)
        rows, columns = np.nonzero(scores > self.detector.confidence)
        verified = replace(targets[rows], scores=scores[rows, columns], classes=class_ids[columns])
        merged = concatenate_detections([detections[~is_verified], verified])
        return merged[np.argsort(-merged.scores, kind="stable")]

    def _detect_around(
        self, rgb: Rgb, boxes: Float[np.ndarray, "n 4"], crop_ratio: float
    ) -> Iterator[tuple[np.ndarray, Detections]]:
        """Yield each box's position in its crop's canvas, and the detections in that canvas.

        A detector with a fixed input size gets as many crops on each canvas as fit.
        """
        side = self.crop_side
        size = self.detector.image_size
        size = (side, side) if isinstance(size, int) else size
        corners = side * np.array([*np.ndindex(size[0] // side, size[1] // side)])
        confidence = min(self.detector.confidence, MIN_SECOND_SCORE)
        detector = replace(self.detector, image_size=size, tile=None, confidence=confidence)
        for start in range(0, len(boxes), len(corners)):
            canvas = np.full((size[1], size[0], 3), GREY, np.uint8)
            positions = []
            for box, (left, top) in zip(boxes[start:], corners, strict=False):
                cell = canvas[top : top + side, left : left + side]
                positions.append(draw_crop(rgb, box, crop_ratio, cell) + (left, top) * 2)
            crop_detections = detector(canvas, channels="rgb")
            yield from ((position, crop_detections) for position in positions)


def _find_best_scores(
    box: np.ndarray, crop_detections: Detections, class_ids: np.ndarray
) -> np.ndarray:
    """Return each class's best score among the boxes that span `box`'s centre, and it theirs."""
    target = xyxy_to_cxcywh(box[None])
    others = xyxy_to_cxcywh(crop_detections.boxes)
    radius = np.minimum(target[:, 2:], others[:, 2:]) / 2
    scores = crop_detections.scores * (abs(target[:, :2] - others[:, :2]) <= radius).all(axis=1)
    return (scores * (crop_detections.classes == class_ids[:, None])).max(axis=1, initial=0)
