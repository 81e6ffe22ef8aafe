"""Assignment of each detected item to one worker, and the resulting per-frame judgements."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxdet.core.assignment import match_pairs
from jaxdet.core.boxes import compute_area, compute_intersection, compute_iou, xyxy_to_cxcywh
from jaxdet.core.detections import Detections
from jaxdet.inference.nms import suppress_overlaps
from jaxdet.monitoring.analysis.body import Body, BodyRegion, Box
from jaxdet.monitoring.site_config import Item, Thresholds

Verdict = Literal["worn", "missing", "unobservable"]

# Of an item's threshold. A lower score is ignored; a higher one makes the verdict uncertain.
MIN_SCORE_RATIO = 0.2
CONFLICT_SCORE_RATIO = 0.4  # of the missing threshold. A higher missing score conflicts with "worn"
MAX_MISSING_RATIO = 0.5  # of the worn score. A lower sign under its threshold is no conflict
MAX_WORN_RATIO = 0.25  # of the missing score. From here, a sign of "worn" conflicts with "missing"
MIN_PIXELS = 10  # of an item's side, as the network sees it, for its absence to mean anything
SMALL_PIXELS = 24  # likewise, under which a low score may be due to size alone
OCCLUDED_FRACTION = 0.5
CLOSE_UP_FRACTION = 1 / 6  # of the image's longer side
_SIZE_RATIO_RANGE = (0.35, 3.5)  # of an item, relative to the body's expected size
_MERGING_IOU = 0.4  # from which two detections of an item are one object
COMPETING_COST_MARGIN = 0.7  # within which another region's object could equally be this one's
INFEASIBLE_COST = 1e3


@dataclass
class Finding:
    """The detections in one body region.

    Attributes:
        is_unobstructed: an item in the region would have been detectable.
        scale: network pixels for each of the image's, in the closest look at it.
        worn, missing: the scores of the detections that it was given, or 0.
        box, missing_box: of those detections.
        is_close_up: whether `box` is large in its image.
    """

    region: BodyRegion
    is_unobstructed: bool
    scale: float
    worn: float = 0.0
    missing: float = 0.0
    box: Box | None = None
    missing_box: Box | None = None
    is_close_up: bool = False

    @property
    def pixels(self) -> float:
        """The item's usual side, as the network sees it."""
        return self.region.side * min(self.scale, 1)

    def decide_verdict(self, thresholds: Thresholds) -> Verdict:
        if self.worn >= max(thresholds.worn, thresholds.close_up * self.is_close_up):
            limit = max(CONFLICT_SCORE_RATIO * thresholds.missing, MAX_MISSING_RATIO * self.worn)
            return "worn" if self.missing < min(limit, thresholds.missing) else "unobservable"
        if self.missing >= thresholds.missing and self.worn < MAX_WORN_RATIO * self.missing:
            return "missing"
        is_large = self.pixels >= MIN_PIXELS
        return "missing" if self.is_unobstructed and is_large and not self.worn else "unobservable"


@dataclass(frozen=True)
class Judgement:
    """One frame's verdict on one item of one worker.

    Attributes:
        is_detected: False for an item that is missing only because nothing was detected.
        support: for a small item, its worn and missing scores as fractions of their thresholds.
        uncertainty: from 0 to 1; high if the worn and missing scores are close, and not both 0.
        favoured: for an unobservable item, the verdict with the higher score, if there is one.
    """

    verdict: Verdict
    is_detected: bool = True
    support: tuple[float, float] = field(default=(0.0, 0.0), compare=False)
    uncertainty: float = field(default=0.0, compare=False)
    favoured: Verdict = field(default="unobservable", compare=False)

    @classmethod
    def from_findings(cls, sides: Sequence[Finding], thresholds: Thresholds) -> "Judgement":
        """Combine the sides of an item. One bare side is a violation, and worn needs every side."""
        verdicts = {side.decide_verdict(thresholds) for side in sides}
        support = (0.0, 0.0)
        if len(sides) == 1 and (side := sides[0]).pixels < SMALL_PIXELS:
            support = min(side.worn / thresholds.worn, 1), min(side.missing / thresholds.missing, 1)
        uncertainty = max(
            1 - abs(x.worn - x.missing) if x.worn or x.missing else 0.5 for x in sides
        )
        if "missing" in verdicts:
            is_shown = any(x.missing >= thresholds.missing for x in sides)
            return cls("missing", is_shown, support, uncertainty)
        margin = min(x.worn - x.missing for x in sides)
        favoured: Verdict = "worn" if margin > 0 else "missing" if margin < 0 else "unobservable"
        verdict: Verdict = "worn" if verdicts == {"worn"} else "unobservable"
        return cls(verdict, True, support, uncertainty, favoured)


def create_findings(
    bodies: Sequence[Body], item: Item, scale: float, is_learnt: bool = True
) -> list[list[Finding]]:
    """Return an empty finding for each of each body's regions for `item`.

    Unless the detector has learnt the item, no region is clear, since a miss is then no evidence.
    """
    return [
        [
            Finding(
                region,
                is_learnt and region.is_visible and not _is_occluded(region, body, bodies),
                scale,
            )
            for region in body.locate_regions(item.part)
        ]
        for body in bodies
    ]


def associate_detections(
    findings: list[list[Finding]],
    bodies: Sequence[Body],
    detections: Detections,
    item: Item,
    thresholds: Thresholds,
) -> None:
    """Set the findings' scores.

    Overlapping detections are one object, with a worn and a missing score, which goes to one
    region. Objects above a threshold are assigned first. One of those still contradicts the
    opposite verdict in a region that it fits, if it is left over or fits almost as well.
    """
    pairs = [
        (finding, body) for sides, body in zip(findings, bodies, strict=True) for finding in sides
    ]
    if not pairs:
        return
    boxes, scores = merge_detections(detections, item, thresholds)
    is_confident = scores >= thresholds[:2]
    costs = compute_costs([x.region for x, _ in pairs], [body for _, body in pairs], boxes)
    assignments: dict[int, int] = {}
    for tier in (is_confident.any(axis=1), ~is_confident.any(axis=1)):
        is_open = ~np.isin(np.arange(len(pairs)), list(assignments))[:, None] & tier
        assignments.update(match_pairs(INFEASIBLE_COST - np.where(is_open, costs, INFEASIBLE_COST)))
    is_unassigned = ~np.isin(np.arange(len(boxes)), list(assignments.values()))
    for row, (finding, body) in enumerate(pairs):
        box = tuple(boxes[assignments[row]].tolist()) if row in assignments else None
        item_scores = scores[assignments[row]] if row in assignments else np.zeros(2)
        limit = costs[row, assignments[row]] + COMPETING_COST_MARGIN if row in assignments else 0
        is_competing = costs[row] < np.where(is_unassigned, INFEASIBLE_COST, limit)
        competing_scores = (scores * is_confident)[is_competing].max(axis=0, initial=0)
        opposing_scores = competing_scores * (item_scores < item_scores.max())
        finding.worn, finding.missing = np.maximum(item_scores, opposing_scores).tolist()
        finding.box, finding.missing_box = (box if score else None for score in item_scores)
        side = compute_area(np.array(finding.box)) ** 0.5 if finding.box else 0
        finding.is_close_up = bool(side > CLOSE_UP_FRACTION * max(body.size))
    _mark_contested_regions([finding for finding, _ in pairs], costs[:, is_confident[:, 0]])


def merge_detections(
    detections: Detections, item: Item, thresholds: Thresholds
) -> tuple[Float[np.ndarray, "n 4"], Float[np.ndarray, "n 2"]]:
    """Return each object's best box, and its best worn and missing scores."""
    labels = detections.labels
    kinds = np.column_stack([labels.isin(item.worn), labels.isin(item.missing)])
    scores = kinds * detections.scores[:, None]
    is_kept = (scores >= MIN_SCORE_RATIO * np.array(thresholds[:2])).any(axis=1)
    boxes = detections.boxes[is_kept]
    scores = scores[is_kept]
    groups = np.zeros(len(boxes), np.int32)
    best_boxes = boxes[suppress_overlaps(boxes, scores.max(1), groups, overlap=_MERGING_IOU)]
    is_member = compute_iou(best_boxes[:, None], boxes[None]) > _MERGING_IOU
    return best_boxes, (is_member[..., None] * scores).max(axis=1, initial=0)


def _mark_contested_regions(findings: list[Finding], costs: np.ndarray) -> None:
    """Mark a region as not clear if a worn item lies on it, even one assigned to another body."""
    for finding, cost_row in zip(findings, costs, strict=True):
        finding.is_unobstructed &= not (cost_row < 1).any()


def compute_costs(
    regions: Sequence[BodyRegion], bodies: Sequence[Body], boxes: Float[np.ndarray, "boxes 4"]
) -> Float[np.ndarray, "regions boxes"]:
    """Compute each box's cost for each body's region, from its position, size and overlap."""
    x, y, side = np.array([region[:3] for region in regions]).T[..., None]
    bounds = np.array([region.bounds for region in regions])[:, None]
    body_boxes = np.array([body.box for body in bodies])[:, None]
    centres = xyxy_to_cxcywh(boxes)[None, :, :2]
    areas = np.maximum(compute_area(boxes), 1)
    ratios = np.sqrt(areas) / side
    inside = compute_intersection(body_boxes, boxes) / areas
    is_feasible = ((centres >= bounds[..., :2]) & (centres <= bounds[..., 2:])).all(axis=-1)
    is_feasible &= (
        (ratios > _SIZE_RATIO_RANGE[0]) & (ratios < _SIZE_RATIO_RANGE[1]) & (inside > 0.25)
    )
    distances = np.hypot(centres[..., 0] - x, centres[..., 1] - y) / side
    return np.where(
        is_feasible, distances + abs(np.log(ratios)) + 2 * (1 - inside), INFEASIBLE_COST
    )


def _is_occluded(region: BodyRegion, body: Body, bodies: Sequence[Body]) -> bool:
    """Return whether another body covers the region and, by its feet, is no farther away."""
    half = region.side / 2
    for other in bodies:
        x1, y1, x2, y2 = other.box
        overlap_width = min(x2, region.x + half) - max(x1, region.x - half)
        overlap_height = min(y2, region.y + half) - max(y1, region.y - half)
        is_covered = (
            max(overlap_width, 0) * max(overlap_height, 0) > OCCLUDED_FRACTION * region.side**2
        )
        if other is not body and is_covered and y2 > body.box[3] - 0.1 * body.unit:
            return True
    return False
