"""The result of running a detector on one image."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdet.core.names import index_names


class Labels(list[str]):
    """A list of class names. Comparing it with one name gives a boolean mask."""

    def __eq__(self, other: object) -> Any:
        return self.isin(other) if isinstance(other, str) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~self.isin(other) if isinstance(other, str) else super().__ne__(other)

    def isin(self, names: str | Collection[str]) -> Bool[np.ndarray, " n"]:
        names = [names] if isinstance(names, str) else names  # or "helmet" is in "no-helmet"
        return np.array([label in names for label in self], bool)


@dataclass(frozen=True, eq=False)
class Detections:
    """Boxes with scores and classes. Index it like an array, as with a boolean mask.

    Attributes:
        boxes: corners `x1, y1, x2, y2`, in pixels of the upright image.
        scores: confidences from 0 to 1. Labels, as opposed to predictions, score 1.
        classes: indices into `names`.
        names: every class that the detector knows.
        keypoints: from a pose model, each one's x and y in pixels and the probability that it is
            visible. In labels, that probability is 1, or 0 for a keypoint that is not labelled.
    """

    boxes: Float[np.ndarray, "n 4"]
    scores: Float[np.ndarray, " n"]
    classes: Int[np.ndarray, " n"]
    names: tuple[str, ...]
    keypoints: Float[np.ndarray, "n keypoints 3"] | None = None

    def __post_init__(self) -> None:
        count = self.scores.size
        shapes = self.boxes.shape, self.scores.shape, self.classes.shape
        if shapes != ((count, 4), (count,), (count,)):
            raise ValueError(f"expected shapes (n, 4), (n,) and (n,), not {shapes}")
        if self.keypoints is not None and self.keypoints.shape[::2] != (count, 3):
            shape = self.keypoints.shape
            raise ValueError(f"expected keypoints of shape ({count}, k, 3), not {shape}")
        if count and not 0 <= self.classes.min() <= self.classes.max() < len(self.names):
            raise ValueError(f"classes {np.unique(self.classes)} do not all index {self.names}")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        keypoint_array = None if self.keypoints is None else self.keypoints[rows]
        return Detections(
            self.boxes[rows], self.scores[rows], self.classes[rows], self.names, keypoint_array
        )

    @property
    def labels(self) -> Labels:
        return Labels(self.names[index] for index in self.classes.tolist())

    def remap_classes(self, names: tuple[str, ...]) -> "Detections":
        """Renumber classes by name to index `names`, and drop those that it lacks."""
        if names == self.names:
            return self
        classes = np.array(index_names(self.names, names), np.int32)[self.classes]
        is_mapped = classes >= 0
        return replace(self[is_mapped], classes=classes[is_mapped], names=names)

    def to_json(self) -> list[dict[str, Any]]:
        rows = zip(self.boxes.tolist(), self.scores.tolist(), self.labels, strict=True)
        detections = [
            {"box": [round(side, 2) for side in box], "score": round(score, 5), "label": label}
            for box, score, label in rows
        ]
        if self.keypoints is not None:
            for row, keypoint_array in zip(detections, self.keypoints.tolist(), strict=True):
                row["keypoints"] = [
                    [round(x, 2), round(y, 2), round(p, 3)] for x, y, p in keypoint_array
                ]
        return detections


def concatenate_detections(parts: Sequence[Detections]) -> Detections:
    """Concatenate `parts`, which share their `names`, with float32 boxes and scores."""
    keypoints = [part.keypoints for part in parts if part.keypoints is not None]
    return Detections(
        np.concatenate([part.boxes for part in parts], dtype=np.float32),
        np.concatenate([part.scores for part in parts], dtype=np.float32),
        np.concatenate([part.classes for part in parts], dtype=parts[0].classes.dtype),
        parts[0].names,
        np.concatenate(keypoints, dtype=np.float32) if keypoints else None,
    )
