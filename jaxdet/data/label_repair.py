"""Collecting one image's labels, with the repairs that every format shares."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from jaxdet.core.errors import FileError
from jaxdet.data.dataset import Repair

MAX_LABELS = 10_000
MAX_OVERHANG = 0.5  # of the image's side; beyond it, a box is in the wrong units
ROUNDING_TOLERANCE = 1e-4  # an overhang this small is clipped without being reported

LabelArrays = tuple[
    Float[np.ndarray, "n 4"], Int[np.ndarray, " n"], Float[np.ndarray, "n k 3"] | None
]


@dataclass
class LabelCollector:
    """Clips boxes to the image, drops empty and duplicate ones, and records each in `repairs`."""

    file: Path
    repairs: list[Repair]
    _keypoints_by_label: dict[tuple[int, tuple[float, ...]], np.ndarray | None] = field(
        default_factory=dict
    )

    def add_label(
        self, class_id: int, box: tuple[float, ...], keypoints: np.ndarray | None, line: int | None
    ) -> None:
        """Add a label. `box` is corners, as fractions of the image."""
        clipped = tuple(min(max(side, 0.0), 1.0) for side in box)
        if clipped[2] <= clipped[0] or clipped[3] <= clipped[1]:
            self.repairs.append(Repair("boxes of no area dropped", self.file, line))
        elif (class_id, clipped) in self._keypoints_by_label:
            self.repairs.append(Repair("duplicate rows dropped", self.file, line))
        else:
            self._keypoints_by_label[class_id, clipped] = keypoints
            if min(box) < -ROUNDING_TOLERANCE or max(box) > 1 + ROUNDING_TOLERANCE:
                self.repairs.append(Repair("boxes clipped to the image", self.file, line))
        if len(self._keypoints_by_label) > MAX_LABELS:
            raise FileError(self.file, f"over the limit of {MAX_LABELS:,} labels an image", line)

    def to_arrays(self, keypoint_count: int) -> LabelArrays:
        """Return a `Sample`'s boxes, classes and, unless `keypoint_count` is 0, keypoints."""
        labels = self._keypoints_by_label
        boxes = np.array([box for _, box in labels], np.float32).reshape(-1, 4)
        classes = np.array([class_id for class_id, _ in labels], np.int32)
        if not keypoint_count:
            return boxes, classes, None
        keypoints = np.array(list(labels.values()), np.float32)
        return boxes, classes, keypoints.reshape(-1, keypoint_count, 3)
