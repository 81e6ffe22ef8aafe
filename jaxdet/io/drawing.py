"""Detections drawn on images."""

import colorsys
import functools
import math
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFont

from jaxdet.core import bundled_assets
from jaxdet.core.boxes import compute_area
from jaxdet.core.detections import Detections
from jaxdet.core.keypoints import COCO_KEYPOINTS, COCO_LIMBS, VISIBLE
from jaxdet.io.image_io import Rgb

_GOLDEN_RATIO = 0.618
_SIDES = ("orange", "deepskyblue")  # of COCO's right and left keypoints


def get_class_colour(index: int) -> tuple[int, int, int]:
    """Return a light colour whose hue is far from those of the neighbouring indices."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + index * _GOLDEN_RATIO) % 1, 0.7, 1)
    return round(red * 255), round(green * 255), round(blue * 255)


def draw(
    rgb: Rgb,
    detections: Detections,
    *,
    scores: bool = True,
    colours: Sequence[tuple[int, int, int]] = (),
) -> Rgb:
    """Return a copy of the image with a captioned box, and any keypoints, for each detection.

    `colours` has one for each class, instead of the defaults.
    """
    image = Image.fromarray(rgb)
    image_draw = ImageDraw.Draw(image)
    thickness = max(round(max(image.size) / 400), 1)
    font = _load_font(max(round(max(image.size) / 55), 9))
    ordered = detections[np.argsort(compute_area(detections.boxes))]  # small boxes choose first
    boxes = ordered.boxes.tolist()
    colours = [colours[index] if colours else get_class_colour(index) for index in ordered.classes]
    for box, colour in zip(boxes, colours, strict=True):
        image_draw.rectangle(box, outline=colour, width=thickness)
    for points in () if ordered.keypoints is None else ordered.keypoints.tolist():
        _draw_keypoints(image_draw, points, thickness)
    occupied = np.zeros(rgb.shape[:2], bool)
    for box, colour, label, score in zip(
        boxes, colours, ordered.labels, ordered.scores, strict=True
    ):
        caption = " ".join(label.split()) + (f" {score:.2f}" if scores else "")
        width, height = round(font.getlength(caption)) + 2, round(font.size * 1.25)
        left, top = _position_caption(box, width, height, occupied)
        image_draw.rectangle((left, top, left + width, top + height), fill=colour)
        image_draw.text((left + 1, top), caption, fill="black", font=font)
    return np.asarray(image)


def overlay_heatmap(rgb: Rgb, heatmap: Float[np.ndarray, "height width"]) -> Rgb:
    """Return a copy of the image, tinted from blue where `heatmap` is 0 to red where it is 1."""
    colours = cv2.applyColorMap((heatmap * 255).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    return cv2.addWeighted(rgb, 0.5, colours, 0.5, 0)


def _draw_keypoints(
    image_draw: ImageDraw.ImageDraw, points: list[list[float]], thickness: int
) -> None:
    visible_points = {
        index: (x, y) for index, (x, y, probability) in enumerate(points) if probability >= VISIBLE
    }
    for start, end in COCO_LIMBS if len(points) == COCO_KEYPOINTS else ():
        if start in visible_points and end in visible_points:
            image_draw.line(
                [visible_points[start], visible_points[end]], fill=_SIDES[end % 2], width=thickness
            )
    for index, point in visible_points.items():
        image_draw.circle(point, 1.5 * thickness, fill=_SIDES[index % 2], outline="black")


def _position_caption(
    box: list[float], width: int, height: int, occupied: np.ndarray
) -> tuple[int, int]:
    """Return the least covered position along the box's top or bottom, and add it to `occupied`.

    A worker's box and a helmet's have nearly the same corner, so a fixed position would hide a
    caption.
    """
    x1, y1, x2, y2 = map(round, box)
    rows, columns = occupied.shape
    positions = [
        (max(min(left, columns - width), 0), max(min(top, rows - height), 0))
        for left in (x1, x2 - width)
        for top in (y1 - height, y2, y2 - height, y1)
    ]
    left, top = min(
        positions, key=lambda p: occupied[p[1] : p[1] + height, p[0] : p[0] + width].sum()
    )
    occupied[top : top + height, left : left + width] = True
    return left, top


def create_contact_sheet(images: Sequence[Rgb]) -> Rgb:
    """Tile images of one size into a near-square grid."""
    columns = math.ceil(math.sqrt(len(images)))
    tiles = [*images, *[np.zeros_like(images[0])] * (-len(images) % columns)]
    return np.vstack([np.hstack(tiles[i : i + columns]) for i in range(0, len(tiles), columns)])


@functools.cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    """Load DejaVu Sans, since PIL's own font lacks most letters outside ASCII."""
    return ImageFont.truetype(str(bundled_assets.FONT), size)
