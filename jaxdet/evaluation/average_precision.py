"""COCO's average precision, computed by hotcoco."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np
from jaxtyping import Float

from jaxdet.core.boxes import xyxy_to_xywh
from jaxdet.core.detections import Detections
from jaxdet.core.keypoints import get_tolerances

SIZES = ("small", "medium", "large")  # under 32², under 96² and larger, in the image's pixels
DETECTIONS_PER_CLASS = 100  # in one image
BODY_FRACTION = 0.53  # of its box. OKS needs an object's own area, which box labels lack


@dataclass(frozen=True)
class PrecisionTable:
    """Precision at IoU 0.50, 0.55 … 0.95 and recall 0, 0.01 … 1; NaN where there is no label.

    The last axis is all objects, then for boxes each of `SIZES`.
    """

    values: Float[np.ndarray, "10 101 classes sizes"]

    def average(
        self, *, iou50: bool = False, class_id: int | None = None, size: str | None = None
    ) -> float | None:
        """AP over the chosen part of the table, or None if that part has no labels."""
        part = self.values[..., 0 if size is None else 1 + SIZES.index(size)]
        part = part[:1] if iou50 else part
        part = part if class_id is None else part[..., class_id]
        return None if np.isnan(part).all() else float(np.nanmean(part))


def compute_precision_table(
    detections: Sequence[Detections], labels: Sequence[Detections]
) -> PrecisionTable:
    ground_truth = _create_ground_truth(labels, _create_annotations(labels))
    evaluator = hotcoco.COCOeval(
        ground_truth, ground_truth.load_res(_create_result_rows(detections)), "bbox"
    )
    evaluator.params.max_dets = [DETECTIONS_PER_CLASS]
    return _run_coco_evaluation(evaluator)


def compute_keypoint_table(
    detections: Sequence[Detections], labels: Sequence[Detections]
) -> PrecisionTable:
    """Compute the precision table by OKS. Objects with no labelled keypoint are ignored."""
    objects = _create_annotations(labels)
    predictions = _create_annotations(detections)
    for rows, images in ((objects, labels), (predictions, detections)):
        keypoints = np.concatenate([np.asarray(image.keypoints) for image in images])
        for row, points in zip(rows, keypoints, strict=True):
            row["keypoints"] = points.ravel().tolist()
            row["num_keypoints"] = int(np.count_nonzero(points[:, 2]))
            row["area"] *= BODY_FRACTION
    ground_truth = _create_ground_truth(labels, objects)
    evaluator = hotcoco.COCOeval(ground_truth, ground_truth.load_res(predictions), "keypoints")
    evaluator.params.max_dets = [DETECTIONS_PER_CLASS]
    evaluator.params.kpt_oks_sigmas = get_tolerances(keypoints.shape[1]).tolist()
    return _run_coco_evaluation(evaluator)


def _create_annotations(images: Sequence[Detections]) -> list[dict[str, Any]]:
    return [
        {"id": index, "image_id": int(image), "category_id": int(class_id), "iscrowd": 0}
        | {"bbox": [x, y, w, h], "area": w * h, "score": score}
        for index, (image, x, y, w, h, score, class_id) in enumerate(
            _create_result_rows(images).tolist(), 1
        )
    ]


def _create_ground_truth(
    labels: Sequence[Detections], annotations: list[dict[str, Any]]
) -> hotcoco.COCO:
    return hotcoco.COCO(
        {
            "images": [{"id": index, "width": 0, "height": 0} for index in range(len(labels))],
            "categories": [{"id": i, "name": name} for i, name in enumerate(labels[0].names)],
            "annotations": annotations,
        }
    )


def _run_coco_evaluation(evaluator: hotcoco.COCOeval) -> PrecisionTable:
    evaluator.evaluate()
    evaluator.accumulate()
    assert evaluator.eval is not None
    values = np.asarray(evaluator.eval["precision"])[..., -1]
    return PrecisionTable(np.where(values < 0, np.nan, values))


def _create_result_rows(images: Sequence[Detections]) -> Float[np.ndarray, "n 7"]:
    """Return COCO's array form: image, x, y, width, height, score, class."""
    rows = [
        np.column_stack([np.full(len(d), index), xyxy_to_xywh(d.boxes), d.scores, d.classes])
        for index, d in enumerate(images)
    ]
    return np.concatenate(rows).astype(np.float64)
