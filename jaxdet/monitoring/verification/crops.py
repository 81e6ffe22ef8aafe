"""Choosing the boxes that are verified, and cropping the image around each."""

import cv2
import numpy as np

from jaxdet.core.boxes import xyxy_to_cxcywh
from jaxdet.core.detections import Detections
from jaxdet.inference.nms import suppress_across_classes
from jaxdet.io.image_io import Rgb
from jaxdet.monitoring.site_config import Item

MIN_SCORE = 0.08  # of a detection that is verified
MAX_CROPS = 64  # for each item in one image; the highest scores come first
SAME_OBJECT_IOU = 0.3


def select_targets(item: Item, detections: Detections) -> Detections:
    """Return the best detection of each object that has one of the item's classes."""
    is_item = detections.labels.isin(item.worn + item.missing)
    candidates = detections[is_item & (detections.scores >= MIN_SCORE)]
    return suppress_across_classes(candidates, SAME_OBJECT_IOU, MAX_CROPS)


def draw_crop(rgb: Rgb, box: np.ndarray, crop_ratio: float, cell: Rgb) -> np.ndarray:
    """Draw the square around `box` into `cell`, and return the box in the cell's pixels."""
    centre, extent = xyxy_to_cxcywh(box).reshape(2, 2)
    side = max(round(crop_ratio * extent.max()), 2)
    origin = (centre - side / 2).round().astype(int)
    scale = len(cell) / side
    window = np.concatenate([origin, origin + side]).clip(0, rgb.shape[1::-1] * 2)
    x1, y1, x2, y2 = ((window - np.tile(origin, 2)) * scale).round().astype(int)
    if x2 > x1 and y2 > y1:
        cell[y1:y2, x1:x2] = cv2.resize(
            rgb[window[1] : window[3], window[0] : window[2]],
            (x2 - x1, y2 - y1),
            interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR,
        )
    return (box - np.tile(origin, 2)) * scale
