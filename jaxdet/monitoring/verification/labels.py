"""Labels for a verifier's crops, derived from an image's labelled boxes."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxdet.core.boxes import compute_iou, cxcywh_to_xyxy, xyxy_to_cxcywh
from jaxdet.core.detections import Detections
from jaxdet.monitoring.analysis.association import associate_detections, create_findings
from jaxdet.monitoring.analysis.body import Body
from jaxdet.monitoring.site_config import Item, Thresholds
from jaxdet.monitoring.verification.crops import SAME_OBJECT_IOU, select_targets

# A target is its nearest label's object from the first IoU, and background under the second.
OBJECT_IOU = 0.25
BACKGROUND_IOU = 0.05
# Among labelled objects, a detection with a higher score is usually one whose label was omitted.
MAX_BACKGROUND_SCORE = 0.2
DISPLACED_FRACTION = 0.3
MIN_INFERRED_SCORE = 0.15  # of a detection on a labelled person, for it to be their bare part


class CropLabel(NamedTuple):
    """The label of the object at a crop's centre.

    Attributes:
        class_name: None for background.
        labelled: the classes that are known to be present or absent.
        own_score, other_score: the detector's for `class_name`, and its best for another class.
    """

    box: np.ndarray
    class_name: str | None
    labelled: tuple[str, ...]
    own_score: float
    other_score: float


def label_targets(
    item: Item,
    detections: Detections,
    labels: Detections,
    labelled: Collection[str],
    labelled_bodies: Sequence[Body],
) -> Iterator[CropLabel]:
    """Yield a label for each target that has one, and for each object that they miss."""
    classes = item.worn + item.missing
    if not (labelled_classes := tuple(name for name in classes if name in labelled)):
        return
    objects = labels[labels.labels.isin(classes)]
    targets = select_targets(item, detections).boxes
    overlaps = compute_iou(targets[:, None], objects.boxes[None])
    targets = np.concatenate([targets, objects.boxes[overlaps.max(0, initial=0) < OBJECT_IOU]])
    overlaps = compute_iou(targets[:, None], objects.boxes[None])
    detections = detections[detections.labels.isin(classes)]
    is_near = compute_iou(targets[:, None], detections.boxes[None]) > SAME_OBJECT_IOU
    scores = is_near * detections.scores
    bare_boxes = set()
    if item.missing and labelled_classes == item.worn:
        bare_boxes = _find_bare_parts(item, targets, scores.max(1, initial=0), labelled_bodies)
    for box, overlap, score in zip(targets, overlaps, scores, strict=True):
        class_name: str | None
        if overlap.max(initial=0) >= OBJECT_IOU:
            class_name = str(objects.labels[overlap.argmax()])
        elif overlap.max(initial=0) < BACKGROUND_IOU:
            class_name = item.missing[0] if tuple(box.tolist()) in bare_boxes else None
        else:
            continue
        is_own = detections.labels.isin([class_name] if class_name else [])
        own_score, other_score = (float(score[x].max(initial=0)) for x in (is_own, ~is_own))
        if class_name or other_score < MAX_BACKGROUND_SCORE or not len(objects):
            yield CropLabel(
                box, class_name, classes if class_name else labelled_classes, own_score, other_score
            )


def _find_bare_parts(
    item: Item, targets: np.ndarray, scores: np.ndarray, bodies: Sequence[Body]
) -> set[tuple[float, ...]]:
    """Return the targets that are a body's part, in an image where nobody wears the item."""
    findings = create_findings(bodies, item, scale=1)
    classes = np.zeros(len(targets), np.int32)
    candidates = Detections(targets, scores, classes, item.missing[:1])
    associate_detections(findings, bodies, candidates, item, Thresholds(1, MIN_INFERRED_SCORE))
    return {
        finding.missing_box
        for sides in findings
        for finding in sides
        if finding.missing_box and finding.missing >= MIN_INFERRED_SCORE
    }


def displace_worn_objects(
    item: Item, labels: Detections, rng: np.random.Generator
) -> Iterator[CropLabel]:
    """Yield boxes just beside some worn items, such as the face under a helmet, as not missing."""
    if not item.missing:
        return
    others = labels[labels.labels.isin(item.missing)].boxes
    for box in labels[labels.labels.isin(item.worn)].boxes:
        centre, size = xyxy_to_cxcywh(box).reshape(2, 2)
        angle = rng.normal(np.pi / 2, 1)  # mostly below
        centre = centre + rng.uniform(0.6, 1.1) * size * (np.cos(angle), np.sin(angle))
        jittered = cxcywh_to_xyxy(np.concatenate([centre, rng.uniform(0.6, 1.5) * size]))
        is_clear = compute_iou(others, jittered[None]).max(initial=0) < BACKGROUND_IOU
        if rng.random() < DISPLACED_FRACTION and is_clear:
            yield CropLabel(jittered, None, item.missing, 0.0, 0.0)
