"""Finding small objects in a large image, by looking at overlapping tiles of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxdet.core.detections import Detections, concatenate_detections
from jaxdet.inference.nms import suppress_overlaps

Window = tuple[int, int, int, int]  # corners

OVERLAP = 0.2  # of a tile's side, at least
EDGE = 0.01  # of a tile's side. A box this near to a cut may be part of something larger
MERGE_OVERLAP = 0.5  # the IoU above which two views have seen one object


def compute_windows(size: tuple[int, int], side: int | None) -> list[Window]:
    """Return the full image's window, and then tiles of `side` pixels if it is larger than one."""
    full_window = (0, 0, *size)
    if side is None or max(size) <= side:
        return [full_window]

    def compute_spans(length: int) -> list[tuple[int, int]]:
        last_start = max(length - side, 0)
        starts = np.linspace(0, last_start, 1 + math.ceil(last_start / (side * (1 - OVERLAP))))
        return [(round(start), min(round(start) + side, length)) for start in starts]

    return [
        full_window,
        *(
            (x1, y1, x2, y2)
            for y1, y2 in compute_spans(size[1])
            for x1, x2 in compute_spans(size[0])
        ),
    ]


def merge_tiles(views: Sequence[tuple[Window, Detections]], limit: int) -> Detections:
    """Merge the detections from each of an image's windows.

    An object that a tile cuts is left to a neighbouring tile or, if large, to the whole image.
    """
    (full_window, full_detections), *tiles = views
    if not tiles:
        return full_detections
    parts = [_translate_tile(detections, window, full_window) for window, detections in tiles]
    merged = concatenate_detections([full_detections, *parts])
    kept = suppress_overlaps(merged.boxes, merged.scores, merged.classes, limit, MERGE_OVERLAP)
    return merged[kept]


def _translate_tile(detections: Detections, window: Window, full_window: Window) -> Detections:
    """Translate a tile's detections to the full image, and drop those that the tile cuts."""
    corners = np.array(window)
    boxes = detections.boxes + np.tile(corners[:2], 2)
    is_near_edge = abs(boxes - corners) < EDGE * max(corners[2:] - corners[:2])
    is_cut = (is_near_edge & np.not_equal(window, full_window)).any(axis=1)
    keypoints = detections.keypoints
    if keypoints is not None:
        keypoints = keypoints + np.append(corners[:2], 0)
    return replace(detections, boxes=boxes, keypoints=keypoints)[~is_cut]
