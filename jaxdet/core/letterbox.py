"""Fitting an image into the network's input, and mapping boxes both ways."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from jaxdet.core.errors import JaxdetError

GREY = 114
STRIDE = 32
MAX_IMAGE_SIZE = 4096

# The ratios of a canvas's shorter side to its longer one. Each shape is compiled separately.
ASPECT_RATIOS = (9 / 16, 3 / 4, 1)
# Under this scale, bilinear interpolation skips many pixels, so it aliases and keeps sensor noise.
MIN_BILINEAR_SCALE = 0.4

Size = int | tuple[int, int]  # the longer side, or a fixed width and height


def check_image_size(size: int) -> int:
    if size % STRIDE or not STRIDE <= size <= MAX_IMAGE_SIZE:
        nearest = min(max(round(size / STRIDE), 1) * STRIDE, MAX_IMAGE_SIZE)
        raise JaxdetError(
            f"the image size must be a multiple of {STRIDE} up to {MAX_IMAGE_SIZE}, "
            f"such as {nearest}, not {size}"
        )
    return size


def get_canvas_size(size: Size) -> tuple[int, int]:
    width, height = size if isinstance(size, tuple | list) else (size, size)
    return check_image_size(width), check_image_size(height)


def select_canvas(image_size: tuple[int, int], size: Size) -> tuple[int, int]:
    """Return the smallest canvas for `size` that holds an image of `image_size` at full scale."""
    if not isinstance(size, int):
        return get_canvas_size(size)
    width, height = image_size
    sides = (STRIDE * math.ceil(ratio * size / STRIDE) for ratio in ASPECT_RATIOS)
    side = next(side for side in sides if side * max(image_size) >= size * min(image_size))
    return (size, side) if width >= height else (side, size)


def resize_image(
    rgb: UInt8[np.ndarray, "h w 3"], size: tuple[int, int]
) -> UInt8[np.ndarray, "new_h new_w 3"]:
    """Resize to `size`, a width and height: bilinearly, or under `MIN_BILINEAR_SCALE` by area."""
    is_bilinear = size[0] >= MIN_BILINEAR_SCALE * rgb.shape[1]
    return cv2.resize(rgb, size, interpolation=cv2.INTER_LINEAR if is_bilinear else cv2.INTER_AREA)


@dataclass(frozen=True)
class Letterbox:
    """An image scaled to fit a canvas and centred on it. Sizes are (width, height)."""

    original: tuple[int, int]
    canvas: tuple[int, int]

    @property
    def scaled_size(self) -> tuple[int, int]:
        width, height = self.original
        canvas_width, canvas_height = self.canvas
        scale = min(canvas_width / width, canvas_height / height)
        return max(round(width * scale), 1), max(round(height * scale), 1)

    @property
    def offset(self) -> tuple[int, int]:
        """The position of the image's top-left corner on the canvas."""
        width, height = self.scaled_size
        canvas_width, canvas_height = self.canvas
        return (canvas_width - width) // 2, (canvas_height - height) // 2

    def apply(self, rgb: UInt8[np.ndarray, "h w 3"]) -> UInt8[np.ndarray, "down across 3"]:
        return self.pad(resize_image(rgb, self.scaled_size))

    def pad(self, scaled: UInt8[np.ndarray, "h w 3"]) -> UInt8[np.ndarray, "down across 3"]:
        """Centre an image of `scaled_size` on the canvas."""
        left, top = self.offset
        width, height = self.scaled_size
        canvas = np.full((*self.canvas[::-1], 3), GREY, np.uint8)
        canvas[top : top + height, left : left + width] = scaled
        return canvas

    def invert_map(self, values: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "h w"]:
        """Resize a map of the canvas, at any scale, to the original image's pixels."""
        left, top = self.offset
        width, height = self.scaled_size
        inside = cv2.resize(values, self.canvas)[top : top + height, left : left + width]
        return cv2.resize(inside, self.original)

    def to_canvas(self, xyxy: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 4"]:
        return (xyxy * self._scale + self.offset * 2).astype(np.float32)

    def to_original(self, xyxy: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 4"]:
        """Return boxes in the image's own pixels, clipped to it."""
        boxes = (xyxy - self.offset * 2) / self._scale
        return boxes.clip(0, self.original * 2).astype(np.float32)

    def keypoints_to_canvas(self, points: Float[np.ndarray, "n k 3"]) -> Float[np.ndarray, "n k 3"]:
        return (points * (*self._scale[:2], 1) + (*self.offset, 0)).astype(np.float32)

    def keypoints_to_original(
        self, points: Float[np.ndarray, "n k 3"]
    ) -> Float[np.ndarray, "n k 3"]:
        """Return keypoints in the image's own pixels. One that lies outside it is not visible."""
        points = (points - (*self.offset, 0)) / (*self._scale[:2], 1)
        points[..., 2] *= ((points[..., :2] >= 0) & (points[..., :2] <= self.original)).all(axis=-1)
        return points.astype(np.float32)

    @property
    def _scale(self) -> Float[np.ndarray, "4"]:
        return np.tile(np.divide(self.scaled_size, self.original), 2)
