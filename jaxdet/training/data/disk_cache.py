"""Shrunk images on disk, for a set that is too large for memory."""

import contextlib
import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt32

from jaxdet.core.errors import FileError
from jaxdet.core.letterbox import Letterbox, resize_image
from jaxdet.io.files import get_cache_directory, write_atomically
from jaxdet.io.image_io import Rgb, read_image

RESERVED_BYTES = 5 << 30  # of the disk, which the cache leaves free
_VERSION = 2  # of `shrink_to_side`; it is part of each key


def shrink_to_side(rgb: Rgb, side: int) -> Rgb:
    return resize_image(rgb, Letterbox((rgb.shape[1], rgb.shape[0]), (side, side)).scaled_size)


def pack_pixels(rgb: Rgb) -> UInt32[np.ndarray, "height width"]:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA).view("<u4")[..., 0]


def store_image(metadata_row: np.void, side: int, shrunk: Rgb) -> None:
    """Cache an image. If the disk is nearly full, it is instead decoded on every use."""
    file = _get_cache_path(metadata_row, side)
    with contextlib.suppress(FileError, OSError):
        if shutil.disk_usage(file.parents[2]).free > RESERVED_BYTES:
            write_atomically(file, shrunk.tobytes(), durable=False)


class DiskImages:
    """Indexed like an array of images, from any thread.

    `metadata` has a row for each of `paths`.
    """

    def __init__(self, paths: Sequence[Path], metadata: np.ndarray, side: int) -> None:
        self._paths = paths
        self._side = side
        self._metadata = metadata[["stamp", "crc", "size"]].astype(
            [(name, metadata.dtype[name]) for name in ("stamp", "crc", "size")]
        )

    def __getitem__(self, index: int) -> UInt32[np.ndarray, "height width"]:
        metadata_row = self._metadata[index]
        side = self._side
        width, height = Letterbox(tuple(metadata_row["size"].tolist()), (side, side)).scaled_size
        try:
            rgb = np.fromfile(_get_cache_path(metadata_row, side), np.uint8).reshape(
                height, width, 3
            )
        except (OSError, ValueError):
            rgb = shrink_to_side(read_image(self._paths[index]), side)
            store_image(metadata_row, side, rgb)
        return pack_pixels(rgb)


def _get_cache_path(metadata_row: np.void, side: int) -> Path:
    """Return a path keyed by the image's content, so that an edited image is never served stale."""
    cache_key = f"{metadata_row['stamp']} {metadata_row['crc']} {side} {_VERSION}"
    name = hashlib.sha256(cache_key.encode()).hexdigest()
    return get_cache_directory("pictures") / name[:2] / name[2:32]
