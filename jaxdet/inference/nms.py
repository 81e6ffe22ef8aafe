"""Non-maximum suppression, and the selection of detections from a network's candidates."""

from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, Int

from jaxdet.core.boxes import compute_area, cxcywh_to_xyxy, get_array_namespace, xyxy_to_xywh
from jaxdet.core.detections import Detections
from jaxdet.core.errors import JaxdetError
from jaxdet.core.letterbox import Letterbox

OVERLAP = 0.7
MAX_DETECTIONS = 300


def select_best_class(
    outputs: Float[Any, "*anchors columns"], classes: int
) -> Float[Any, "*anchors _"]:
    """Convert centre, size and all class scores to candidates: corners, best score and its class.

    Any keypoints that follow are passed on.
    """
    xp = get_array_namespace(outputs)
    scores = outputs[..., 4 : 4 + classes]
    score = scores.max(-1, keepdims=True)
    index = scores.argmax(-1, keepdims=True)
    boxes = cxcywh_to_xyxy(outputs[..., :4])
    keypoints = outputs[..., 4 + classes :]
    return xp.concatenate([boxes, score, index.astype(score.dtype), keypoints], -1)


def threshold_candidates(
    candidates: Float[np.ndarray, "anchors columns"], confidence: float
) -> Float[np.ndarray, "candidates columns"]:
    """Drop the rows that score `confidence` or less. A NaN stays, so that it is reported."""
    return candidates[~(candidates[:, 4] <= confidence)]


def select_detections(
    candidates: Float[np.ndarray, "anchors columns"],
    letterbox: Letterbox,
    names: tuple[str, ...],
    confidence: float,
    limit: int = MAX_DETECTIONS,
    *,
    nms: bool = True,
    iou: float = OVERLAP,
) -> Detections:
    """Threshold and suppress one image's candidates, and map them back to its pixels."""
    if not np.isfinite(candidates).all():
        raise JaxdetError("the model's output is not finite, so its weights are damaged")
    candidates = candidates[candidates[:, 4] > confidence]
    boxes = candidates[:, :4]
    scores = candidates[:, 4]
    classes = candidates[:, 5].astype(np.int32)
    if nms:
        kept = suppress_overlaps(boxes, scores, classes, limit, iou)
    else:
        kept = np.argsort(-scores, kind="stable")[:limit]
    keypoints = None
    if count := (candidates.shape[1] - 6) // 3:
        keypoints = letterbox.keypoints_to_original(candidates[kept, 6:].reshape(-1, count, 3))
    boxes = letterbox.to_original(boxes[kept])
    detections = Detections(boxes, scores[kept], classes[kept], names, keypoints)
    return detections[compute_area(detections.boxes) > 0]  # a box in the padding has none left


def suppress_across_classes(
    detections: Detections, overlap: float, limit: int = MAX_DETECTIONS
) -> Detections:
    """Run class-agnostic NMS at the IoU `overlap`, and return the rest by descending score."""
    one_class = np.zeros_like(detections.classes)
    kept = suppress_overlaps(detections.boxes, detections.scores, one_class, limit, overlap)
    return detections[kept]


def suppress_overlaps(
    xyxy: Float[np.ndarray, "n 4"],
    scores: Float[np.ndarray, " n"],
    classes: Int[np.ndarray, " n"],
    limit: int = MAX_DETECTIONS,
    overlap: float = OVERLAP,
) -> Int[np.ndarray, " kept"]:
    """Run greedy per-class NMS, and return up to `limit` indices in descending order of score."""
    order = np.argsort(-scores, kind="stable")
    boxes = xyxy_to_xywh(xyxy.astype(np.float64))
    if len(boxes):  # moves each class clear of the others
        boxes[:, 0] += classes * (float(np.ptp(xyxy)) + 1)
    # Suppression is quadratic, and an untrained network passes every anchor. Whether a box is kept
    # depends only on higher-scoring ones, so a prefix that yields `limit` boxes is exact.
    count = 2 * limit
    while True:
        prefix = order[:count]
        detections = cv2.dnn.NMSBoxes(boxes[prefix], scores[prefix].tolist(), 0, overlap)
        kept = np.asarray(detections, np.intp)
        if len(kept) >= limit or count >= len(order):
            return prefix[kept[:limit]]
        count *= 2
