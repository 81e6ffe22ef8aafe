"""A decoded frame, which is converted to RGB only if it is used."""

import threading
from fractions import Fraction
from typing import Any

import numpy as np

from jaxdet.core.letterbox import MIN_BILINEAR_SCALE, resize_image
from jaxdet.io.image_io import Rgb

MAX_PIXEL_ASPECT_RATIO = 8

_thread_state = threading.local()


class DecodedImage:
    """A decoded frame in FFmpeg's own pixel format.

    `size` is the width and height as a player shows it: upright, and with square pixels.
    """

    def __init__(self, frame: Any, pixel_aspect_ratio: Fraction | None) -> None:
        self._frame = frame
        self._rgb: Rgb | None = None
        self._quarter_turns = round(frame.rotation / 90)
        width = frame.width
        ratio = pixel_aspect_ratio or 1
        if 1 / MAX_PIXEL_ASPECT_RATIO <= ratio <= MAX_PIXEL_ASPECT_RATIO:
            width = max(round(width * ratio), 1)
        self.size = self._rotate_size((width, frame.height))

    @property
    def rgb(self) -> Rgb:
        if self._rgb is None:
            self._rgb = self._convert_frame(self.size, "BILINEAR")
        return self._rgb

    def resize(self, size: tuple[int, int]) -> Rgb:
        if size[0] < MIN_BILINEAR_SCALE * self.size[0]:  # faster than converting at full size
            return self._convert_frame(size, "AREA")
        return resize_image(self.rgb, size)

    def _rotate_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self._quarter_turns % 2 else size

    def _convert_frame(self, size: tuple[int, int], interpolation: str) -> Rgb:
        from av.video.reformatter import VideoReformatter  # slow to import

        # A reformatter caches its scaler's tables, and is not thread-safe.
        reformatter = vars(_thread_state).setdefault(interpolation, VideoReformatter())
        converted = reformatter.reformat(
            self._frame, *self._rotate_size(size), "rgb24", interpolation=interpolation, threads=1
        )
        return np.ascontiguousarray(np.rot90(converted.to_ndarray(), self._quarter_turns))
