import numpy as np
import pytest
from pycocotools import mask

from jaxdet.core.boxes import cxcywh_to_xyxy, xyxy_to_xywh
from jaxdet.inference.nms import suppress_overlaps


@pytest.mark.parametrize(("count", "limit"), [(0, 300), (1, 300), (400, 300), (400, 20)])
def test_suppression_equals_the_reference_implementation(count, limit):
    rng = np.random.default_rng(count)
    boxes = cxcywh_to_xyxy(rng.uniform([0, 0, 30, 30], [15, 15, 50, 50], (count, 4)))
    scores = rng.random(count, np.float32)
    classes = rng.integers(3, size=count)
    overlaps = mask.iou(xyxy_to_xywh(boxes), xyxy_to_xywh(boxes), [0] * count)
    expected = []
    for i in np.argsort(-scores):
        if all(classes[i] != classes[j] or overlaps[i, j] <= 0.7 for j in expected):
            expected.append(i)
    assert suppress_overlaps(boxes, scores, classes, limit).tolist() == expected[:limit]
