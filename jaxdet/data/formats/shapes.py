"""The axis-aligned boxes of the shapes that labelling tools draw, as corners in pixels."""

import math
from collections.abc import Sequence

import numpy as np

Box = list[float]

# For each EXIF orientation that exchanges width and height: whether x and y are then reversed.
_REVERSED_AXES = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def bound_points(points: Sequence[Sequence[float]] | np.ndarray) -> Box:
    array = np.asarray(points, float)
    return [*array.min(axis=0).tolist(), *array.max(axis=0).tolist()]


def bound_rotated_box(box: Box, degrees: float, pivot: Sequence[float] | None = None) -> Box:
    """Rotate `box` clockwise about `pivot`, by default its centre, and bound the result."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    corners = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])
    return bound_points(
        rotate_points(corners, degrees, corners.mean(0) if pivot is None else pivot)
    )


def bound_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box:
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    half_width = math.hypot(radius_x * cosine, radius_y * sine)
    half_height = math.hypot(radius_x * sine, radius_y * cosine)
    return [x - half_width, y - half_height, x + half_width, y + half_height]


def rotate_points(
    points: np.ndarray, degrees: float, pivot: Sequence[float] | np.ndarray
) -> np.ndarray:
    """Rotate clockwise as seen in an image, whose y axis points down."""
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    return ((points - pivot) @ np.array([[cosine, sine], [-sine, cosine]]) + pivot).round(9)


def apply_orientation(points: np.ndarray, orientation: int | None) -> np.ndarray:
    """Map fractions of the stored image to fractions of the upright one. None changes nothing."""
    if orientation is None:
        return points
    exchanged = points[..., ::-1]
    return np.where(_REVERSED_AXES[orientation], 1 - exchanged, exchanged)
