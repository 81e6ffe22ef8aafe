"""Turning reviews of verdicts into boxes to train on.

A review says only whether one worker wears one item. The boxes are the model's own, corrected.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxdet.adaptation.reviews import Review
from jaxdet.core.boxes import compute_iou, cxcywh_to_xyxy
from jaxdet.core.detections import Detections
from jaxdet.core.letterbox import GREY
from jaxdet.io.image_io import Rgb
from jaxdet.monitoring.analysis.association import Finding, associate_detections, create_findings
from jaxdet.monitoring.analysis.body import Body, Box
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
from jaxdet.monitoring.scoring.verdict_scores import match_boxes
from jaxdet.monitoring.site_config import Item, Thresholds

SEARCH_CONFIDENCE = 0.01  # where a review says that an item is there, a weak box locates it
_SEARCH_THRESHOLDS = Thresholds(5 * SEARCH_CONFIDENCE, 5 * SEARCH_CONFIDENCE)
_MIN_SCORE_RATIO = 2.0  # of an unreviewed item's score to its opposite's, for it to be a label


@dataclass
class FrameLabels:
    """The training labels of one reviewed frame.

    `unknown_boxes` may hold an object that has no label.
    """

    objects: list[tuple[str, Box]] = field(default_factory=list)
    unknown_boxes: list[Box] = field(default_factory=list)
    reviewed_boxes: list[Box] = field(default_factory=list)

    def mask_unknown(self, rgb: Rgb) -> Rgb:
        """Return the image with the unknown boxes painted grey, so that they teach nothing."""
        is_masked = np.zeros(rgb.shape[:2], bool)
        for value, boxes in ((True, self.unknown_boxes), (False, self.reviewed_boxes)):
            for x1, y1, x2, y2 in np.reshape(boxes, (-1, 4)).clip(0).round().astype(int):
                is_masked[y1:y2, x1:x2] = value
        return np.where(is_masked[..., None], np.uint8(GREY), rgb)


def label_frame(
    analyzer: FrameAnalyzer,
    detections: Detections,
    size: tuple[int, int],
    reviews: Sequence[Review],
) -> tuple[FrameLabels, list[str]]:
    """Return a frame's labels, and the classes that they cover.

    Those are the reviewed items' classes, and people if a review says that a worker is not one.
    """
    site = analyzer.site
    reviews_by_box: dict[Box, list[Review]] = {}
    for review in reviews:
        reviews_by_box.setdefault(tuple(np.multiply(review.case.corners, size * 2)), []).append(
            review
        )
    detected = analyzer.find_bodies(detections, None, size)
    matches = match_boxes(list(reviews_by_box), [body.box for body in detected])
    others = [body for index, body in enumerate(detected) if index not in matches.values()]
    reviewed = {
        box: {review.case.item: review.label for review in box_reviews}
        for box, box_reviews in reviews_by_box.items()
        if all(review.label != "not a person" for review in box_reviews)
    }
    bodies = [*(Body(box, 1.0, None, size) for box in reviewed), *others]
    labels = FrameLabels()
    # Elsewhere, people who score too low to be labels would be learnt as background.
    person_classes = site.person if len(reviewed) < len(reviews_by_box) else ()
    for body in bodies if person_classes else ():
        if body.score >= site.confidence:
            labels.objects.append((site.person[0], body.box))
    item_names = list(dict.fromkeys(review.case.item for review in reviews))
    for name in item_names:
        item = site.require[name]
        findings = create_findings(bodies, item, scale=1)
        associate_detections(findings, bodies, detections, item, _SEARCH_THRESHOLDS)
        reviewed_labels = [
            *(box_reviews.get(name) for box_reviews in reviewed.values()),
            *[None] * len(others),
        ]
        for sides, reviewed_label in zip(findings, reviewed_labels, strict=True):
            # One bare side makes a pair missing, so such a review says nothing of either side.
            reviewed_label = (
                None if reviewed_label == "missing" and len(sides) > 1 else reviewed_label
            )
            for finding in sides:
                _label_region(
                    labels, finding, reviewed_label, item, site.get_thresholds(name), detections
                )
    classes = [
        x for name in item_names for x in site.require[name].worn + site.require[name].missing
    ]
    return labels, [*person_classes, *classes]


def _label_region(
    labels: FrameLabels,
    finding: Finding,
    reviewed_label: str | None,
    item: Item,
    thresholds: Thresholds,
    detections: Detections,
) -> None:
    x, y, side, *_ = finding.region
    estimate: Box = tuple(cxcywh_to_xyxy(np.array([x, y, side, side])).tolist())
    box = (finding.box if finding.worn >= finding.missing else finding.missing_box) or estimate
    if reviewed_label:
        labels.reviewed_boxes.append(box)
    elif finding.worn >= max(thresholds.worn, _MIN_SCORE_RATIO * finding.missing):
        reviewed_label = "worn"
    elif finding.missing >= max(thresholds.missing, _MIN_SCORE_RATIO * finding.worn):
        reviewed_label = "missing"
    else:
        labels.unknown_boxes.append(box)
    if reviewed_label and (names := getattr(item, reviewed_label)):
        # Of several classes, such as vest and jacket, take the one that the model prefers here.
        candidates = detections[detections.labels.isin(names)]
        gains = candidates.scores * compute_iou(candidates.boxes, np.array([box], np.float32))
        labels.objects.append((candidates.labels[gains.argmax()] if gains.any() else names[0], box))
