"""Deciding which person boxes are workers, by the heads that were detected.

In a crowd, a detector gives one person several boxes and two people overlapping ones, so overlap
alone cannot tell them apart. Each worker has one head.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdet.core.assignment import match_pairs
from jaxdet.core.boxes import EPSILON, compute_area, compute_intersection, compute_iou
from jaxdet.core.detections import Detections
from jaxdet.inference.nms import suppress_across_classes
from jaxdet.monitoring.analysis.association import (
    INFEASIBLE_COST,
    associate_detections,
    compute_costs,
    create_findings,
    merge_detections,
)
from jaxdet.monitoring.analysis.body import Body, Box
from jaxdet.monitoring.site_config import Item, Thresholds

DUPLICATE_IOU = 0.55  # from which two person boxes are one worker, unless each has a head
_DUPLICATE_COVERAGE = 0.7  # of the smaller box: likewise, if both fit one head
_MAX_NESTED_SCORE = 0.7  # from this score, such a nested box is an occluded worker
_MAX_HEAD_COST = 5.0  # of `compute_costs`, plus the negative log of the body's score
_SAME_HEAD_IOU = 0.3
# An upright body's width and height, in √(wh) of its head's box.
_BODY_WIDTH = 2.4
_BODY_HEIGHT = 6.2


class WorkerSelection(NamedTuple):
    """The workers in one image.

    Attributes:
        detected: the bodies that score `min_score` or have a head.
        inferred: an estimated body for each bare head that has none.
        low_confidence: the other bodies, which can only continue a track.
    """

    detected: list[Body]
    inferred: list[Body]
    low_confidence: list[Body]


def select_workers(
    candidates: Sequence[Body],
    min_score: float,
    detections: Detections,
    item: Item,
    thresholds: Thresholds,
    image_size: tuple[int, int],
) -> WorkerSelection:
    """Select among `candidates`, in descending order of score. `item` is worn on the head."""
    head_boxes, head_scores = merge_detections(detections, item, thresholds)
    head_boxes = head_boxes[(head_scores >= thresholds[:2]).any(axis=1)]
    has_head, is_kept = _assign_heads(candidates, head_boxes)
    is_worker = has_head | np.array([body.score >= min_score for body in candidates], bool)
    detected = list(compress(candidates, is_kept & is_worker))
    inferred = _infer_bodies(detected, detections, item, thresholds, image_size)
    return WorkerSelection(detected, inferred, list(compress(candidates, is_kept & ~is_worker)))


def _assign_heads(
    bodies: Sequence[Body], head_boxes: Float[np.ndarray, "heads 4"]
) -> tuple[Bool[np.ndarray, " bodies"], Bool[np.ndarray, " bodies"]]:
    """Return which bodies are assigned a head, and which are not duplicates of another."""
    if not bodies:
        return np.zeros(0, bool), np.zeros(0, bool)
    costs = compute_costs([body.locate_regions("head")[0] for body in bodies], bodies, head_boxes)
    scores = np.array([body.score for body in bodies])
    pairs = match_pairs(_MAX_HEAD_COST - costs + np.log(scores + EPSILON)[:, None])
    owners, heads = np.array(pairs, int).reshape(-1, 2).T
    has_head = np.isin(np.arange(len(bodies)), owners)

    boxes = np.array([body.box for body in bodies])
    areas = compute_area(boxes)
    intersections = compute_intersection(boxes[:, None], boxes[owners])
    is_nested = intersections > _DUPLICATE_COVERAGE * np.minimum(areas[:, None], areas[owners])
    shares_head = (is_nested & (costs[:, heads] < INFEASIBLE_COST)).any(axis=1)
    shares_head &= scores < _MAX_NESTED_SCORE
    is_overlapping = compute_iou(boxes[:, None], boxes[None]) > DUPLICATE_IOU
    is_kept = has_head.copy()
    for index in np.flatnonzero(~has_head & ~shares_head):
        is_kept[index] = not is_overlapping[index, is_kept].any()
    return has_head, is_kept


def _infer_bodies(
    bodies: Sequence[Body],
    detections: Detections,
    item: Item,
    thresholds: Thresholds,
    image_size: tuple[int, int],
) -> list[Body]:
    """Return a body for each confident bare head that belongs to none of `bodies`.

    A helmet with no body is not a worker, since it may be lying on a bench.
    """
    labels = detections.labels
    heads = detections[labels.isin(item.missing) & (detections.scores >= thresholds.missing)]
    if not len(heads):
        return []
    findings = create_findings(bodies, item, scale=1)
    associate_detections(findings, bodies, detections, item, thresholds)
    assigned_boxes = [box for (x,) in findings for box in (x.box, x.missing_box) if box]
    overlaps = compute_iou(heads.boxes[:, None], np.reshape(assigned_boxes, (1, -1, 4)))
    heads = suppress_across_classes(heads[~(overlaps > _SAME_HEAD_IOU).any(axis=1)], _SAME_HEAD_IOU)

    helmets = detections[labels.isin(item.worn)]
    overlaps = compute_iou(heads.boxes[:, None], helmets.boxes[None]) > _SAME_HEAD_IOU
    is_contested = (overlaps & (2 * helmets.scores[None] > heads.scores[:, None])).any(axis=1)
    # A head inside a body that has none may be that body's own, if the worker is bending.
    pairs = zip(bodies, findings, strict=True)
    headless_boxes = [body.box for body, (finding,) in pairs if not finding.worn + finding.missing]
    heads = heads[~is_contested & ~_is_inside_any(heads.boxes, headless_boxes)]
    return [
        Body(_estimate_body_box(box, image_size), score, None, image_size)
        for box, score in zip(heads.boxes.tolist(), heads.scores.tolist(), strict=True)
    ]


def _is_inside_any(boxes: np.ndarray, outer_boxes: list[Box]) -> np.ndarray:
    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    outer = np.reshape(outer_boxes, (1, -1, 4))
    return ((centres >= outer[..., :2]) & (centres <= outer[..., 2:])).all(axis=2).any(axis=1)


def _estimate_body_box(head_box: list[float], image_size: tuple[int, int]) -> Box:
    x1, y1, x2, y2 = head_box
    centre_x = (x1 + x2) / 2
    side = ((x2 - x1) * (y2 - y1)) ** 0.5
    return (
        max(centre_x - _BODY_WIDTH * side / 2, 0),
        y1,
        min(centre_x + _BODY_WIDTH * side / 2, image_size[0]),
        min(y1 + _BODY_HEIGHT * side, image_size[1]),
    )
