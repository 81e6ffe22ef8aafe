"""Simulated camera optics, which degrade a rendered view according to distance."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from jaxdet.symbols.rendering.helmet import PIXELS, WINDOW, View

FOCAL_LENGTH = 3840 * 26 / 36  # in pixels, of 4K video through a lens equivalent to 26 mm
BOX_ERROR = 0.05  # a detector's, in each side of a box, as a fraction of its width
_MAX_MOTION = 6  # of a rendered view's pixels


@dataclass(frozen=True)
class Optics:
    """A simulated camera at one distance.

    Attributes:
        side: of a view, in the camera's pixels; even, as video needs.
        blur: the lens's standard deviation, and `smear` the motion in one exposure, in such pixels.
        noise: a standard deviation, in grey levels.
    """

    side: int
    blur: float
    smear: Float[np.ndarray, "2"]
    gains: Float[np.ndarray, "3"]
    noise: float

    @classmethod
    def sample(
        cls, rng: np.random.Generator, metres: float, focal_length: float = FOCAL_LENGTH
    ) -> "Optics":
        side = 2 * max(round(WINDOW * focal_length / metres / 200), 8)
        gains = rng.uniform(0.6, 1.3) * rng.uniform(0.92, 1.08, 3)
        return cls(side, rng.uniform(0.3, 0.8), rng.normal(0, 1, 2), gains, rng.uniform(1, 5))

    def capture(self, rng: np.random.Generator, view: View, shift: np.ndarray) -> View:
        """Return the view as the sensor has it, moved by `shift` pixels."""
        size = (self.side, self.side)
        scale = self.side / PIXELS
        path = np.linspace(-0.5, 0.5, 9)[:, None] * self.smear / scale - shift / scale
        offsets = path.round().clip(-_MAX_MOTION, _MAX_MOTION).astype(int)
        radius = abs(offsets).max()  # OpenCV filters far faster with a kernel under 11 pixels
        kernel = np.zeros((2 * radius + 1,) * 2, np.float32)
        np.add.at(kernel, tuple(radius + offsets.T[::-1]), 1 / len(path))
        rgb = cv2.resize(cv2.filter2D(view.rgb, -1, kernel), size, interpolation=cv2.INTER_AREA)
        exposed = cv2.GaussianBlur(rgb * self.gains.astype(np.float32), (0, 0), self.blur)
        exposed = exposed + self.noise * rng.standard_normal((*size, 1), np.float32)
        helmet, stickers = (b * scale + np.tile(shift, 2) for b in (view.helmet, view.stickers))
        helmet += rng.normal(0, BOX_ERROR * (helmet[2] - helmet[0]), 4)
        return View(exposed.clip(0, 255).astype(np.uint8), helmet, stickers, view.symbols)
