"""pycocotools, the one judge of both sides' accuracy. The tests use it too."""

import contextlib
import io
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from jaxdet import Detections
from jaxdet.core.boxes import compute_area
from jaxdet.data.reading import read_dataset


def coco_stats(detections, labels):
    """COCO's figures, for a `Detections` of each kind for each image; of keypoints, if any."""
    pose = labels[0].keypoints is not None

    def format_keypoints(image_path, index):
        points = image_path.keypoints[index]
        body = 0.53 * float(compute_area(image_path.boxes[index]))
        return {
            "keypoints": points.ravel().tolist(),
            "num_keypoints": points[:, 2].sum(),
            "area": body,
        }

    def create_annotations(images):
        return [
            {"image_id": image, "category_id": class_id, "score": score, "iscrowd": 0}
            | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
            | (format_keypoints(d, index) if pose else {})
            for image, d in enumerate(images)
            for index, ((x1, y1, x2, y2), score, class_id) in enumerate(
                zip(d.boxes.tolist(), d.scores.tolist(), d.classes.tolist(), strict=True)
            )
        ]

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "images": [{"id": index} for index in range(len(labels))],
            "categories": [{"id": index} for index in range(len(labels[0].names))],
            "annotations": [row | {"id": i} for i, row in enumerate(create_annotations(labels), 1)],
        }
        truth.createIndex()
        judge = COCOeval(
            truth, truth.loadRes(create_annotations(detections)), "keypoints" if pose else "bbox"
        )
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    return judge.stats


def score_predictions(lines, data):
    """mAP50 and mAP50-95 in points, of `jaxdet predict --json` lines on the validation split."""
    dataset = read_dataset(data, ["val"])
    by_name = {Path(line["source"]).name: line["detections"] for line in lines}

    def pair_results(sample, rgb):
        rows = by_name[sample.image_path.name]
        boxes = np.array([row["box"] for row in rows]).reshape(-1, 4)
        scores = np.array([row["score"] for row in rows])
        classes = np.array([dataset.classes.index(row["label"]) for row in rows], int)
        detections = Detections(boxes, scores, classes, dataset.classes)
        return detections, sample.get_labels(rgb.shape[1::-1], dataset.classes)

    stats = coco_stats(*zip(*dataset.splits["val"].decode(pair_results), strict=True))
    return [100 * stats[1], 100 * stats[0]]
