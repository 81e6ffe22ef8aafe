"""A helmet with stickers, seen from any side: a dome that is ray-cast before a backdrop.

Lengths are in centimetres. The dome's axes are x to the viewer's right, y up, and z to its front.
"""

import colorsys
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int

from jaxdet.io.image_io import Rgb
from jaxdet.symbols.artwork import PITCH, SIDE, Code, render_strip
from jaxdet.symbols.rendering import scenery

WINDOW = 40.0  # the side of a view, whose middle is that of the dome's rim
WIDTH = 23.0  # of a usual helmet, with its brim
DETAIL = 5.0  # pixels a centimetre, in a view and in the surface's map
PIXELS = round(WINDOW * DETAIL)
MIN_FACING = 0.25  # the cosine below which a sticker is too oblique to label

_MAP = 100, 360  # rows and columns of the surface's map; the front of the rim is its bottom middle
_LOWEST = -0.05  # radians of latitude


class Pose(NamedTuple):
    """A helmet's rotation in radians. With positive `pitch`, it is seen from above."""

    yaw: float
    pitch: float
    roll: float

    def compute_matrix(self) -> Float[np.ndarray, "3 3"]:
        """Return the rotation from the dome's axes to the viewer's."""
        turns = np.diag([self.pitch, self.yaw, self.roll])
        pitch, yaw, roll = (cv2.Rodrigues(rotation)[0] for rotation in turns)
        return (roll @ pitch @ yaw).astype(np.float32)


class View(NamedTuple):
    """An image, the helmet's box in it, and the boxes and symbols of the stickers in sight."""

    rgb: Rgb
    helmet: Float[np.ndarray, "4"]
    stickers: Float[np.ndarray, "n 4"]
    symbols: Int[np.ndarray, " n"]


class Helmet:
    """One helmet in one light. With a `photograph` of a view, only the stickers are drawn on it."""

    def __init__(self, rng: np.random.Generator, code: Code, photograph: Rgb | None = None) -> None:
        self._code = code
        self._photographed = photograph is not None
        self._radius = rng.uniform(10, 11.6)
        self._height_ratio = rng.uniform(1, 1.3)
        self._height = rng.uniform(3, 5)  # of the row's middle, along the surface from the rim
        self._brim = rng.uniform(0.3, 1.5)
        self._peak = rng.uniform(0, 4)
        hue = rng.random(), rng.uniform(0.6, 1) * (rng.random() < 0.6), rng.uniform(0.3, 1) ** 0.3
        self._colour = 255 * np.array(colorsys.hsv_to_rgb(*hue), np.float32)
        self._surface = self._draw_decals(rng)
        light = np.array([rng.uniform(-1, 1), rng.uniform(0, 1.2), rng.uniform(0, 1)], np.float32)
        self._light = light / np.linalg.norm(light)
        self._ambient = rng.uniform(0.3, 0.9)
        self._glare = 230 * rng.random() ** 2
        self._gloss = rng.uniform(10, 120)
        radius = self._radius * DETAIL
        self._backdrop = (
            scenery.render_background(rng, PIXELS, radius) if photograph is None else photograph
        )

    def render_view(self, pose: Pose) -> View:
        rotation = pose.compute_matrix()
        image = self._backdrop.copy()
        angles = np.linspace(0, 2 * np.pi, 40)
        extent = self._radius + self._brim + self._peak * np.cos(angles).clip(0) ** 3
        brim = self._project_points(
            rotation, np.c_[np.sin(angles), 0 * angles, np.cos(angles)].T * extent
        )
        if not self._photographed:
            shade = (self._colour * (0.2 + 0.6 * self._ambient)).tolist()
            cv2.fillPoly(image, [(16 * brim).astype(np.int32)], shade, cv2.LINE_AA, shift=4)
        dome = self._cast_rays(rotation, image)
        corners = np.vstack([brim, dome])

        steps = SIDE / 2 * np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
        boxes = []
        symbols = []
        for index, symbol in enumerate(self._code):
            middle = (index - (len(self._code) - 1) / 2) * PITCH, self._height
            points = self._map_to_surface(steps + middle)
            if (rotation @ points[:, 4])[2] > MIN_FACING * self._radius:
                boxes.append(_compute_bounds(self._project_points(rotation, points)))
                symbols.append(symbol)
        return View(
            image, _compute_bounds(corners), np.reshape(boxes, (-1, 4)), np.array(symbols, int)
        )

    @property
    def _arcs(self) -> tuple[float, float]:
        """Centimetres to a radian of longitude and of latitude, where the row is."""
        down = self._radius * self._height_ratio
        return self._radius * np.cos(self._height / down), down

    def _map_to_surface(self, positions: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "3 n"]:
        longitude, latitude = (positions / self._arcs).T
        ring = np.cos(latitude)
        rise = self._height_ratio * np.sin(latitude)
        return self._radius * np.array([ring * np.sin(longitude), rise, ring * np.cos(longitude)])

    @staticmethod
    def _project_points(
        rotation: np.ndarray, points: Float[np.ndarray, "3 n"]
    ) -> Float[np.ndarray, "n 2"]:
        return PIXELS / 2 + (rotation @ points)[:2].T * (DETAIL, -DETAIL)

    def _draw_decals(self, rng: np.random.Generator) -> Float[np.ndarray, "rows columns 4"]:
        """Return the surface's premultiplied colours, and its opacity."""
        rows, columns = _MAP
        surface = np.zeros((*_MAP, 4), np.float32)
        if not self._photographed:
            surface[:] = (*self._colour, 255)
            for rib in rng.integers(columns // 2, size=rng.integers(4)):
                surface[: rng.integers(30, 75), [columns // 2 + rib, columns // 2 - rib], :3] *= 0.7

        def apply_sticker(decal: np.ndarray, x: float, y: float) -> None:
            left = round(columns / 2 + x * DETAIL - decal.shape[1] / 2)
            top = min(round(rows - y * DETAIL - len(decal) / 2), rows - len(decal))
            background = surface[top : top + len(decal), left : left + decal.shape[1]]
            background[:] = decal + background * (1 - decal[..., 3:] / 255)

        def apply_logo() -> np.ndarray:
            size = rng.uniform(0.2, 0.5)
            return cv2.resize(scenery.render_decal(rng, 48), None, None, size, size, cv2.INTER_AREA)

        for x, y in [(-16, 4), (16, 4), (0, 10.5)]:
            if rng.random() < 0.2:
                apply_sticker(apply_logo(), x, y)
        if self._code:
            ink = rng.uniform(0, 50)
            paper = rng.uniform(215, 255)
            grey = ink + render_strip(self._code, round(PITCH * DETAIL)) / 255 * (paper - ink)
            apply_sticker(np.dstack([grey] * 3 + [np.full_like(grey, 255)]), 0, self._height)
        elif rng.random() < 0.8:
            apply_sticker(apply_logo(), rng.uniform(-2, 2), self._height)
        stains = scenery.generate_noise(rng, (columns, columns), int(rng.integers(10, 70)))
        stains = stains[:rows].clip(0, 1) ** 3
        mud = surface[..., 3:] / 255 * np.array([95, 75, 50, 255], np.float32)
        return surface + 0.7 * rng.random() ** 2 * stains[..., None] * (mud - surface)

    def _cast_rays(self, rotation: np.ndarray, image: Rgb) -> Float[np.ndarray, "2 2"]:
        """Draw the dome, and return the corners of its box."""
        extent = int(self._radius * self._height_ratio * DETAIL) + 2
        first = PIXELS // 2 - extent
        area = image[first : first + 2 * extent, first : first + 2 * extent]
        steps = (np.arange(2 * extent, dtype=np.float32) + 0.5 - extent) / DETAIL
        # Where the dome is the unit sphere, a pixel's ray is start + distance × direction.
        axes = (
            rotation / np.array([1, self._height_ratio, 1], np.float32) / np.float32(self._radius)
        )
        start = [right * steps[None] - up * steps[:, None] for right, up in axes[:2].T]
        direction = axes[2] / np.linalg.norm(axes[2])
        projection = sum(s * d for s, d in zip(start, direction, strict=True))
        inside = 1 + projection**2 - sum(s * s for s in start)
        distance = np.sqrt(np.maximum(inside, 0)) - projection
        x, y, z = (s + distance * d for s, d in zip(start, direction, strict=True))
        is_visible = (inside > 0) & (y > _LOWEST)

        across, down = (np.float32(arc * DETAIL) for arc in self._arcs)
        columns = _MAP[1] / 2 - 0.5 + np.arctan2(x, z) * across
        rows = _MAP[0] - 0.5 - np.arcsin(y.clip(-1, 1)) * down
        surface = cv2.remap(self._surface, columns, rows, cv2.INTER_LINEAR, None, 1)
        surface[~is_visible] = 0

        def is_facing(towards: np.ndarray) -> np.ndarray:
            a, b, c = (towards @ rotation / np.linalg.norm(towards)).astype(np.float32)
            return (a * x + b * y + c * z).clip(0.001, 1)

        opacity = surface[..., 3:] / 255
        illumination = self._ambient + (1.1 - self._ambient) * is_facing(self._light)
        shine = self._glare * np.exp(self._gloss * (is_facing(self._light + np.eye(3)[2]) - 1))
        shaded = surface[..., :3] * illumination[..., None] + shine[..., None] * opacity
        area[:] = (shaded + area * (1 - opacity)).clip(0, 255)
        left, top, width, height = cv2.boundingRect(is_visible.view(np.uint8))
        return first + np.array([(left, top), (left + width, top + height)])


def _compute_bounds(points: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "4"]:
    return np.concatenate([points.min(axis=0), points.max(axis=0)])
