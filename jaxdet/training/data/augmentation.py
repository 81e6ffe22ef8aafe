"""Augmentation's geometry: drawing each batch's `Warp`, and moving the labels to match.

This is a few hundred numbers a batch, so NumPy does it while the device is busy with pixels.
"""

import numpy as np
from jaxtyping import Float, Int

from jaxdet.core.boxes import compute_area, cxcywh_to_xyxy
from jaxdet.training.config.schema import Augmentation
from jaxdet.training.data.warp import Warp

MIN_SIDE = 2  # pixels
MAX_ASPECT = 100
MIN_VISIBLE = 0.1
OCCLUDED_SIDES = (0.1, 0.3)  # of the image's

_POOL_REPEATS = 16  # of an image of the mean weight

# Which tiles lie left of, and above, the point where the four meet.
_BEFORE_ORIGIN = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])


def create_partner_pool(
    classes: list[np.ndarray], balance: float, sampling_weights: np.ndarray | None = None
) -> Int[np.ndarray, " pool"]:
    """Return image indices for mosaics to sample from. `classes` are those of each image's labels.

    An image recurs f^-balance times, where a fraction f of the images show its rarest class. At 0.5
    this is repeat-factor sampling (Gupta et al., arXiv:1908.03195).
    `sampling_weights` multiply that.
    """
    if not balance and sampling_weights is None:
        return np.arange(len(classes))
    unique_classes = [np.unique(class_ids) for class_ids in classes]
    fractions = np.bincount(np.concatenate(unique_classes)) / len(classes)
    weights = (
        np.array([fractions[class_ids].min(initial=1) for class_ids in unique_classes]) ** -balance
    )
    weights = weights if sampling_weights is None else weights * sampling_weights
    counts = _POOL_REPEATS * weights / weights.mean()
    if sampling_weights is not None:  # rounding each one up would inflate small weights
        counts = np.diff(counts.cumsum().round(), prepend=0)
    repeats = np.ceil(counts).astype(int)
    return np.repeat(np.arange(len(classes)), repeats)


def sample_warp(
    rng: np.random.Generator,
    sample_indices: Int[np.ndarray, " batch"],
    mosaic_pool: Int[np.ndarray, " pool"],
    sizes: Int[np.ndarray, "images 2"],
    side: int,
    settings: Augmentation,
) -> Warp:
    """Sample a warp that puts each of `sample_indices` in a random mosaic tile, or centres it."""
    assert settings.mosaic is not None
    assert settings.scale is not None
    assert settings.flip is not None
    count = len(sample_indices)
    batch_indices = np.arange(len(sample_indices))
    mosaic = rng.random(count) < settings.mosaic
    images = mosaic_pool[rng.integers(len(mosaic_pool), size=(count, 4))]
    images[batch_indices, np.where(mosaic, rng.integers(4, size=count), 3)] = sample_indices
    tiles = sizes[images].astype(np.float32)
    tiles[~mosaic, :3] = 0

    # The view's centre: near the meeting point of a mosaic, or the middle of a single image.
    focus = np.where(mosaic[:, None], rng.uniform(-0.5, 0.5, (count, 2)) * side, tiles[:, 3] / 2)
    output_centre = (0.5 + rng.uniform(-1, 1, (count, 2)) * settings.translate) * side
    zoom = np.repeat(1 + rng.uniform(-1, 1, (count, 1)) * settings.scale, 2, axis=1)
    zoom[rng.random(count) < settings.flip, 0] *= -1
    strengths = np.array([settings.hue, settings.saturation, settings.value])
    colour = rng.uniform(-1, 1, (count, 3)) * strengths + [0, 1, 1]
    contrast = 1 + rng.uniform(-1, 1, count) * settings.contrast

    angle = np.radians(rng.uniform(-1, 1, count) * settings.rotate)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = np.moveaxis(rotation, -1, 0) / zoom[:, None]
    to_plane = np.concatenate(
        [linear, focus[..., None] - linear @ output_centre[..., None]], axis=-1
    )

    occlusion = np.hstack([rng.random((count, 2)), rng.uniform(*OCCLUDED_SIDES, (count, 2))]) * side
    occlusion = cxcywh_to_xyxy(occlusion) * (rng.random((count, 1)) < settings.occlusion)
    floats = tiles, to_plane, np.column_stack([colour, contrast]), occlusion
    return Warp(images.astype(np.int32), *(array.astype(np.float32) for array in floats))


def transform_boxes(
    warp: Warp,
    boxes: Float[np.ndarray, "n 4"],
    outputs: Int[np.ndarray, " n"],
    tiles: Int[np.ndarray, " n"],
    side: int,
) -> tuple[Float[np.ndarray, "n 4"], np.ndarray]:
    """Map boxes from fractions of their tiles to output pixels, and return which stay visible.

    A clipped or occluded box stays if enough of it is left. An intact one stays however small.
    """
    corners = _transform_points(warp, boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]], outputs, tiles)
    unclipped_boxes = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
    clipped = unclipped_boxes.clip(0, side)
    occlusion = np.asarray(warp.occlusions)[outputs]
    visible = compute_area(clipped) - compute_area(
        clipped.clip(occlusion[:, [0, 1, 0, 1]], occlusion[:, [2, 3, 2, 3]])
    )
    extent = np.sort(clipped[:, 2:] - clipped[:, :2], axis=1)
    is_visible = (extent[:, 0] > MIN_SIDE) & (extent[:, 1] < MAX_ASPECT * extent[:, 0])
    is_visible &= visible > MIN_VISIBLE * compute_area(unclipped_boxes)
    return clipped.astype(np.float32), is_visible | (
        visible > 0.999 * compute_area(unclipped_boxes)
    )


def transform_keypoints(
    warp: Warp,
    keypoints: Float[np.ndarray, "n k 3"],
    outputs: Int[np.ndarray, " n"],
    tiles: Int[np.ndarray, " n"],
    side: int,
    flip_indices: tuple[int, ...] | None,
) -> Float[np.ndarray, "n k 3"]:
    """Map keypoints to output pixels.

    Out of view they are unlabelled; a horizontal flip swaps pairs.
    """
    points = _transform_points(warp, keypoints[..., :2], outputs, tiles)
    labelled = keypoints[..., 2:] * (abs(points - side / 2) <= side / 2).all(-1, keepdims=True)
    transformed = np.concatenate([points, labelled], axis=-1) * labelled
    if flip_indices is not None:
        flipped = np.linalg.det(np.asarray(warp.to_plane)[:, :, :2])[outputs] < 0
        transformed[flipped] = transformed[flipped][:, flip_indices]
    return transformed.astype(np.float32)


def _transform_points(
    warp: Warp,
    points: Float[np.ndarray, "n k 2"],
    outputs: Int[np.ndarray, " n"],
    tiles: Int[np.ndarray, " n"],
) -> Float[np.ndarray, "n k 2"]:
    sizes = np.asarray(warp.sizes)[outputs, tiles]
    to_plane = np.asarray(warp.to_plane)
    points = (points - _BEFORE_ORIGIN[tiles, None]) * sizes[:, None] - to_plane[outputs, None, :, 2]
    return points @ np.linalg.inv(to_plane[:, :, :2])[outputs].swapaxes(1, 2)
