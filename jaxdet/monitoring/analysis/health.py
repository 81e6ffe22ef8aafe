"""Detection of blank frames, and enhancement of dark or noisy ones."""

import cv2
import numpy as np

from jaxdet.io.image_io import Rgb

BLANK = "dark or blank"
MIN_RANGE = 16  # of grey levels
DARK_LEVEL = 128  # an image whose highlights are under this is underexposed
MAX_COLOUR_NOISE = 6.0  # levels; photographs have about 1
_TARGET_LEVEL = 235
_MAX_GAIN = 6.0


def is_blank(rgb: Rgb) -> bool:
    """Return whether all but 2% of the image (a clock's digits) has one brightness."""
    shadows, highlights = _measure_levels(rgb)
    return highlights - shadows < MIN_RANGE


def restore_image(rgb: Rgb) -> Rgb:
    """Brighten a dark image and smooth its colour noise, in which helmets would pass for hair."""
    _, highlights = _measure_levels(rgb)
    gain = min(_TARGET_LEVEL / max(highlights, 1), _MAX_GAIN) if highlights < DARK_LEVEL else 1.0
    is_noisy = gain * _measure_colour_noise(rgb) > MAX_COLOUR_NOISE
    if gain > 1:
        rgb = cv2.convertScaleAbs(rgb, alpha=gain)
    if not is_noisy:
        return rgb
    channels = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)
    smoothed = cv2.GaussianBlur(channels, (0, 0), 3)
    smoothed[..., 0] = cv2.bilateralFilter(np.ascontiguousarray(channels[..., 0]), 7, 40, 3)
    return cv2.cvtColor(smoothed, cv2.COLOR_YCrCb2RGB)


def _measure_colour_noise(rgb: Rgb) -> float:
    """Return the median change of red less green between neighbouring pixels, in some rows."""
    rows = rgb[:: max(len(rgb) // 16, 1)].astype(np.int16)
    changes = abs(np.diff(rows[..., 0] - rows[..., 1]))
    return float(np.median(changes)) if changes.size else 0.0


def _measure_levels(rgb: Rgb) -> tuple[int, int]:
    """Return the 1st and the 99th percentile of grey."""
    step = max(min(rgb.shape[:2]) // 64, 1)
    grey = np.sort(
        cv2.cvtColor(np.ascontiguousarray(rgb[::step, ::step]), cv2.COLOR_RGB2GRAY), None
    )
    outlier_count = len(grey) // 100
    return int(grey[outlier_count]), int(grey[-1 - outlier_count])
