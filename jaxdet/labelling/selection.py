"""Choosing frames that are varied, and that the model is unsure of."""

import cv2
import numpy as np
from jaxtyping import Float

from jaxdet.core.detections import Detections
from jaxdet.io.image_io import Rgb

MIN_CONFIDENCE = 0.1
_THUMBNAIL_SIDE = 24
_MIN_DISTANCE = 0.05  # a closer frame shows the same scene, apart from noise
_BASE_WEIGHT = 0.3  # of a frame with no detection, which may hold a missed worker


def compute_descriptor(rgb: Rgb) -> Float[np.ndarray, " features"]:
    size = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA).ravel().astype(np.float32) / 255


def compute_uncertainty(detections: Detections) -> float:
    """Return a value that is 0 with no detection, and grows with scores near one half."""
    return float(np.log1p((4 * detections.scores * (1 - detections.scores)).sum()))


def select_frames(
    descriptors: Float[np.ndarray, "frames features"],
    uncertainties: Float[np.ndarray, " frames"],
    count: int,
) -> list[int]:
    """Return up to `count` sorted indices, by farthest-point sampling weighted by uncertainty."""
    weights = _BASE_WEIGHT + uncertainties
    squared_norms = np.square(descriptors).sum(axis=1)
    distances = np.full(len(descriptors), np.sqrt(descriptors.shape[1]))
    selected: list[int] = []
    while len(selected) < count and distances.max() >= _MIN_DISTANCE:
        index = int(np.argmax(weights * np.sqrt(distances) * (distances >= _MIN_DISTANCE)))
        selected.append(index)
        squares = squared_norms + squared_norms[index] - 2 * descriptors @ descriptors[index]
        distances = np.minimum(distances, np.sqrt(squares.clip(0)))
        distances[index] = 0
    return sorted(selected)
