"""Colour histograms of workers' clothing, which tell apart workers whose boxes cross."""

import numpy as np
from jaxtyping import Float

from jaxdet.io.image_io import Rgb

_BAND_COUNT = 4  # from head to feet, each with its own histogram
_LEVEL_COUNT = 6  # of each colour channel
_BIN_COUNT = _LEVEL_COUNT**3
DESCRIPTOR_SIZE = _BAND_COUNT * _BIN_COUNT

# Sample positions, as fractions of a box. The outer columns are mostly background.
_ROWS = (np.arange(32) + 0.5) / 32
_COLUMNS = np.linspace(0.25, 0.75, 8)


def compute_descriptors(
    rgb: Rgb, xyxy: Float[np.ndarray, "boxes 4"]
) -> Float[np.ndarray, "boxes size"]:
    """Return a unit vector for each box.

    The dot product of two is their histograms' mean Bhattacharyya coefficient: 1 for equal
    colours, and 0 for disjoint ones.
    """
    left, top, right, bottom = xyxy.T[..., None]
    rows = (top + _ROWS * (bottom - top)).clip(0, rgb.shape[0] - 1).astype(int)
    columns = (left + _COLUMNS * (right - left)).clip(0, rgb.shape[1] - 1).astype(int)
    levels = rgb[rows[:, :, None], columns[:, None]].astype(int) * _LEVEL_COUNT // 256
    bins = (levels @ _LEVEL_COUNT ** np.arange(3)).ravel()
    sample_count = len(_ROWS) * len(_COLUMNS)
    histogram_indices = np.arange(len(bins)) // (sample_count // _BAND_COUNT)
    counts = np.bincount(
        histogram_indices * _BIN_COUNT + bins, minlength=len(xyxy) * DESCRIPTOR_SIZE
    )
    return np.sqrt(counts.reshape(-1, DESCRIPTOR_SIZE) / sample_count)
