"""Constants of COCO's 17 keypoints.

The order is the nose, then left and right eyes, ears, shoulders, elbows, wrists, hips, knees
and ankles.
"""

import numpy as np
from jaxtyping import Float

COCO_KEYPOINTS = 17
VISIBLE = 0.5  # the probability from which a predicted keypoint counts as seen
COCO_LIMBS = (
    *((0, 1), (0, 2), (1, 3), (2, 4)),
    *((5, 6), (5, 11), (6, 12), (11, 12)),
    *((5, 7), (7, 9), (6, 8), (8, 10), (11, 13), (13, 15), (12, 14), (14, 16)),
)
_COCO_PAIRS = (0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089)


def get_tolerances(count: int) -> Float[np.ndarray, " count"]:
    """Return OKS's κ: each keypoint's labelling noise, relative to the object's size.

    Only COCO's are known. Any other number of keypoints gets 1/count for each.
    """
    if count == COCO_KEYPOINTS:
        return np.array([0.026, *np.repeat(_COCO_PAIRS, 2)])
    return np.full(count, 1 / count)
