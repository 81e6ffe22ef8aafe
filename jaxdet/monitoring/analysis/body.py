"""Body-part regions, located from keypoints or else estimated from the worker's box."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxdet.core.keypoints import VISIBLE
from jaxdet.monitoring.site_config import Part

Box = tuple[float, float, float, float]

PAIRED = ("ears", "hands", "feet")
_FACE = [0, 1, 2, 3, 4]
_EYES = [1, 2]
_SHOULDERS = [5, 6]
_HIPS = [11, 12]
# The offshore paper's rule, for the left side; each index of the right side is one more. A crop
# reaches β times as far as the reference keypoint, or as the fallback times its factor.
_LIMBS = {  # base, reference, fallback, factor, β, and an item's side as a fraction of that reach
    "ears": (3, 5, 1, 1.0, 0.8, 0.3),
    "hands": (9, 7, 5, 0.5, 1.2, 0.6),
    "feet": (15, 13, 11, 0.5, 0.8, 0.7),
}
_EDGE = 0.01  # of a worker's size. A box this near to the image's edge is cut by it


class BodyRegion(NamedTuple):
    """The region for one item, or for one side of a pair.

    Attributes:
        x, y, side: where such an item's centre usually is, and its usual √(wh).
        bounds: where its centre may be.
        is_visible: the part is known to be there, and within the image.
    """

    x: float
    y: float
    side: float
    bounds: Box
    is_visible: bool


@dataclass(frozen=True)
class Body:
    """A detected person.

    `keypoints` are COCO's, and `size` is the image's width and height.
    """

    box: Box
    score: float
    keypoints: np.ndarray | None
    size: tuple[int, int]

    def locate_regions(self, part: Part) -> list[BodyRegion]:
        """Return two regions for a paired part, and otherwise one.

        They are estimated from the box if keypoints are absent.
        """
        box_regions = self._locate_from_box(part)
        if self.keypoints is None:
            return box_regions
        keypoint_regions = (
            self._locate_limbs(part) if part in PAIRED else [self._locate_central_part(part)]
        )
        return [
            region or other._replace(is_visible=False)
            for region, other in zip(keypoint_regions, box_regions, strict=True)
        ]

    @property
    def unit(self) -> float:
        """√(wh) of the box. Parts keep their size against it, with or without the legs in view."""
        x1, y1, x2, y2 = self.box
        return max((x2 - x1) * (y2 - y1), 1) ** 0.5

    def _locate_from_box(self, part: Part) -> list[BodyRegion]:
        """Estimate regions from the box.

        Only an upright worker's head and torso count as visible.
        """
        x1, y1, x2, y2 = self.box
        unit = self.unit
        centre_x = (x1 + x2) / 2
        height = y2 - y1
        margin = _EDGE * unit + 1
        aspect_ratio = height / max(x2 - x1, 1)
        is_truncated = aspect_ratio > 3.5 and (x1 < margin or x2 > self.size[0] - margin)
        is_upright = (
            aspect_ratio > (1.1 if y2 > self.size[1] - margin else 1.5) and not is_truncated
        )
        left = x1 - 0.05 * unit
        right = x2 + 0.05 * unit
        head = (left, y1 - 0.1 * unit, right, y1 + min(0.42 * unit, 0.55 * height))
        if part == "head":
            return [
                BodyRegion(
                    centre_x, y1 + 0.14 * unit, 0.29 * unit, head, is_upright and y1 > margin
                )
            ]
        if part == "torso":
            region = (x1, y1 + 0.2 * unit, x2, min(y1 + 1.4 * unit, y2))
            y = y1 + min(0.71 * unit, 0.75 * height)
            return [BodyRegion(centre_x, y, 0.61 * unit, region, is_upright)]
        if part == "eyes":
            return [BodyRegion(centre_x, y1 + 0.22 * unit, 0.15 * unit, head, False)]
        y, side, region = {
            "ears": (y1 + 0.24 * unit, 0.08 * unit, head),
            "hands": (y1 + 0.55 * height, 0.18 * unit, (left, y1 - 0.05 * unit, right, y2)),
            "feet": (y2 - 0.1 * unit, 0.22 * unit, (left, y2 - 0.5 * unit, right, y2 + 0.1 * unit)),
        }[part]
        return [
            BodyRegion(centre_x + sign * (x2 - x1) / 4, y, side, region, False) for sign in (1, -1)
        ]

    def _get_visible_keypoints(self, *indices: int) -> np.ndarray:
        assert self.keypoints is not None
        points = self.keypoints[list(indices)]
        return points[points[:, 2] >= VISIBLE, :2]

    def _locate_central_part(self, part: Part) -> BodyRegion | None:
        unit = self.unit
        points = self._get_visible_keypoints(
            *{"head": _FACE, "eyes": _EYES, "torso": _SHOULDERS}[part]
        )
        if not len(points):
            return None
        x, y = points.mean(axis=0).tolist()
        if part == "head":
            y = y - 0.1 * unit
            side = 0.29 * unit
            radius = 0.25 * unit
        elif part == "eyes":
            side = 0.15 * unit
            radius = 0.12 * unit
        else:
            hips = self._get_visible_keypoints(*_HIPS)
            hip_centre = hips.mean(axis=0).tolist() if len(hips) else [x, y + 0.5 * unit]
            x = (x + hip_centre[0]) / 2
            y = (y + hip_centre[1]) / 2
            side = 0.61 * unit
            radius = 0.4 * unit
        return self._create_square_region(x, y, side, radius)

    def _locate_limbs(self, part: Part) -> list[BodyRegion | None]:
        *indices, factor, beta, fraction = _LIMBS[part]
        regions: list[BodyRegion | None] = []
        for right in (0, 1):
            base, reference, fallback = (
                self._get_visible_keypoints(int(index) + right) for index in indices
            )
            if len(base) and len(reference) + len(fallback):
                direction = reference - base if len(reference) else factor * (fallback - base)
                radius = max(beta * float(np.linalg.norm(direction)), 0.1 * self.unit)
                regions.append(
                    self._create_square_region(base[0, 0], base[0, 1], fraction * radius, radius)
                )
            else:
                regions.append(None)
        return regions

    def _create_square_region(self, x: float, y: float, side: float, radius: float) -> BodyRegion:
        width, height = self.size
        min_margin = side / 4
        is_visible = min_margin < x < width - min_margin and min_margin < y < height - min_margin
        return BodyRegion(x, y, side, (x - radius, y - radius, x + radius, y + radius), is_visible)
