"""Reading the row of stickers on a helmet."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Float

from jaxdet.core.boxes import compute_area, xyxy_to_cxcywh
from jaxdet.core.detections import Detections
from jaxdet.core.letterbox import GREY, get_canvas_size
from jaxdet.inference.detector import Detector
from jaxdet.inference.nms import suppress_across_classes
from jaxdet.inference.tiles import Window
from jaxdet.io.image_io import Rgb
from jaxdet.symbols.artwork import SYMBOLS, Code

MIN_HELMET = 24  # pixels across, at which a sticker has 4
MIN_SCORE = 0.03  # the least score that is evidence
PAPER_CONFIDENCE = 0.25
MIN_STICKER = 0.15  # the score from which something is a sticker
MAX_STICKERS = 6
_SAME_STICKER_IOU = 0.4
MIN_FOURTH_RATIO = (
    0.75  # of the best score. A weaker neighbour of three stickers is a logo, a vent or an ear
)
MIN_PIXELS = 6.5  # of a sticker in the image. Smaller ones are misread with confidence

Row = Float[np.ndarray, "stickers symbols"]
"""Each symbol's score at each position."""


def compute_window(helmet: Iterable[float]) -> Window:
    """Return a square from the top of the helmet's box, which may include the face."""
    x1, y1, x2, y2 = helmet
    side = max(round(1.1 * max(x2 - x1, 0.8 * (y2 - y1))), 1)
    left, top = round((x1 + x2 - side) / 2), round(y1 - 0.08 * side)
    return left, top, left + side, top + side


def crop_helmet(rgb: Rgb, window: Window, max_side: int) -> Rgb:
    """Crop the window, padded with grey outside the image to at most `max_side` pixels."""
    left, top, right, bottom = window
    translation = np.array([[1, 0, -left], [0, 1, -top]], float)
    size = right - left, bottom - top
    warped = cv2.warpAffine(
        rgb, translation, size, flags=cv2.INTER_NEAREST, borderValue=(GREY,) * 3
    )
    is_too_large = len(warped) > max_side
    return (
        cv2.resize(warped, (max_side, max_side), interpolation=cv2.INTER_AREA)
        if is_too_large
        else warped
    )


@dataclass(frozen=True)
class StickerDecoder:
    """Detects the symbols in crops of helmets.

    `detector` must know all of `SYMBOLS`.
    """

    detector: Detector

    def __call__(self, helmets: Iterable[tuple[Rgb, Iterable[float]]]) -> list[Detections]:
        """Return the symbols within each helmet's box, in its crop's pixels."""
        detector = replace(self.detector, confidence=MIN_SCORE)
        side = min(get_canvas_size(detector.image_size))
        crops = (
            (None, detector.preprocess_image(crop_helmet(rgb, compute_window(box), side)))
            for rgb, box in helmets
        )
        return [
            _keep_if_legible(detections.remap_classes(SYMBOLS))
            for _, detections in detector.stream(crops)
        ]


def decode_paper_code(detections: Detections, stickers: int = 3) -> Code | None:
    """Return the highest-scoring symbols, sorted by their left edges."""
    kept = _remove_overlaps(detections[detections.scores >= PAPER_CONFIDENCE], stickers)
    order = np.argsort(kept.boxes[:, 0], kind="stable")
    return tuple(kept.classes[order].tolist()) if len(kept) == stickers else None


def find_sticker_row(detections: Detections, fours: bool = False) -> Row | None:
    """Return the longest evenly spaced line of three or four similar stickers, in order along it.

    A fourth lies round the side, and scores low. That counts only where workers wear `fours`.
    """
    stickers = _remove_overlaps(detections[detections.scores >= MIN_STICKER], MAX_STICKERS)
    centres = xyxy_to_cxcywh(stickers.boxes)[:, :2]
    sizes = np.sqrt(compute_area(stickers.boxes))
    min_score = 0 if fours else MIN_FOURTH_RATIO * stickers.scores.max(initial=0)
    for length, candidate_count in (
        (4, int(np.sum(stickers.scores >= min_score))),
        (3, len(stickers)),
    ):
        for indices in map(list, itertools.combinations(range(candidate_count), length)):
            if (line := _find_aligned(centres[indices], sizes[indices])) is not None:
                offsets = xyxy_to_cxcywh(detections.boxes)[:, None, :2] - line[None]
                distances = np.linalg.norm(offsets, axis=-1)
                is_near = distances.min(axis=1) < 0.4 * sizes[indices].mean()
                row = np.zeros((length, len(SYMBOLS)))
                positions = distances.argmin(axis=1)[is_near], detections.classes[is_near]
                np.maximum.at(row, positions, detections.scores[is_near])
                return row
    return None


def _keep_if_legible(detections: Detections) -> Detections:
    sides = xyxy_to_cxcywh(_remove_overlaps(detections, 3).boxes)[:, 2:]
    return (
        detections
        if len(detections) and np.median(sides.max(axis=1)) >= MIN_PIXELS
        else detections[:0]
    )


def _remove_overlaps(detections: Detections, limit: int) -> Detections:
    return suppress_across_classes(detections, _SAME_STICKER_IOU, limit)


def _find_aligned(centres: np.ndarray, sizes: np.ndarray) -> Float[np.ndarray, "n 2"] | None:
    """Return the centres from left to right, if they could be neighbours on an upright helmet."""
    direction = np.linalg.svd(centres - centres.mean(axis=0))[2][0]
    line = centres[np.argsort(centres @ direction * np.sign(direction[0]))]
    steps = np.diff(line, axis=0)
    size = sizes.mean()
    lengths = np.linalg.norm(steps, axis=1)
    is_collinear = abs(steps @ direction) > 0.8 * lengths
    is_evenly_spaced = (lengths > 0.5 * size) & (lengths < 1.7 * size)
    is_upright = abs(direction[0]) > 0.5  # nearer to vertical, left and right are ambiguous
    return (
        line
        if is_upright and (is_collinear & is_evenly_spaced).all() and sizes.max() < 2 * sizes.min()
        else None
    )
