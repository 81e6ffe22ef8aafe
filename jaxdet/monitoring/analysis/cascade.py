"""The offshore paper's second pass: crops around the parts where the first detected nothing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxdet.core.detections import Detections
from jaxdet.inference import tiles
from jaxdet.inference.detector import Detector
from jaxdet.io.image_io import Rgb
from jaxdet.monitoring.analysis.association import Finding
from jaxdet.monitoring.analysis.body import BodyRegion

MIN_SIDE = 16  # pixels
MIN_GAIN = 1.5  # in magnification over the first pass


def compute_crop(region: BodyRegion, size: tuple[int, int]) -> tiles.Window | None:
    """Return the crop for a region, clipped to the image; None if it is too small."""
    x1, y1, x2, y2 = region.bounds
    radius = max(x2 - x1, y2 - y1, 2 * region.side) / 2
    corners = np.array([x1 + x2, y1 + y2] * 2) / 2 + [-radius, -radius, radius, radius]
    left, top, right, bottom = corners.clip(0, size * 2).round().astype(int).tolist()
    return (left, top, right, bottom) if min(right - left, bottom - top) >= MIN_SIDE else None


def run_second_pass(
    detector: Detector,
    rgb: Rgb,
    detections: Detections,
    queries: Sequence[tuple[Finding, tuple[str, ...]]],
) -> Detections:
    """Return `detections`, with those of the sought classes in crops of the full-size image.

    The findings' scales are raised to those of their crops.
    """
    size = (rgb.shape[1], rgb.shape[0])
    untiled_detector = replace(detector, tile=None)
    crops: dict[tiles.Window, set[str]] = {}
    for finding, classes in queries:
        if window := compute_crop(finding.region, size):
            scale = untiled_detector.compute_scale((window[2] - window[0], window[3] - window[1]))
            if scale >= MIN_GAIN * detector.compute_scale(size):
                crops.setdefault(window, set()).update(classes)
                finding.scale = scale
    images = (
        (w, untiled_detector.preprocess_image(rgb[w[1] : w[3], w[0] : w[2]])) for w in sorted(crops)
    )
    views = [
        (window, window_detections[window_detections.labels.isin(crops[window])])
        for window, window_detections in untiled_detector.stream(images)
    ]
    return tiles.merge_tiles(
        [((0, 0, *size), detections), *views], len(detections) + detector.max_detections
    )
