"""Procedural backgrounds and surface details for the helmet renderer."""

import string

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from jaxdet.io.image_io import Rgb

_LETTERS = list(string.ascii_uppercase + string.digits + "-&+")
_SKIN = np.array([(250, 215, 185), (70, 45, 30)])


def generate_noise(
    rng: np.random.Generator, size: tuple[int, int], cells: int
) -> Float[np.ndarray, "h w"]:
    """Generate smooth noise, from about 0 to 1."""
    return cv2.resize(rng.random((cells, cells), np.float32), size, interpolation=cv2.INTER_CUBIC)


def render_background(rng: np.random.Generator, side: int, radius: float) -> Rgb:
    """Render clutter, and before it the face and shoulders of someone, with the brow centred."""
    colours = rng.integers(256, size=(3, 3, 1)) * 0.7 + rng.integers(256, size=(3, 3, 3)) * 0.3
    image = cv2.resize(colours.astype(np.uint8), (side, side))
    for _ in range(rng.integers(14)):
        _draw_shape(rng, image, rng.random(2) * side, side * rng.uniform(0.03, 0.4))
    for _ in range(rng.integers(8)):
        start, end = rng.integers(-side // 2, side * 3 // 2, (2, 2)).tolist()
        cv2.line(image, start, end, _sample_colour(rng), int(rng.integers(1, 6)), cv2.LINE_AA)

    def draw_oval(x: float, y: float, across: float, down: float, colour: list[float]) -> None:
        centre = round(side / 2 + x * radius), round(side / 2 + y * radius)
        axes = max(round(across * radius), 1), max(round(down * radius), 1)
        cv2.ellipse(image, centre, axes, 0, 0, 360, colour, cv2.FILLED, cv2.LINE_AA)

    skin = (_SKIN[0] + rng.random() * (_SKIN[1] - _SKIN[0])) * rng.uniform(0.5, 1)
    draw_oval(0, 2.6, 2.1, 1.3, _sample_colour(rng))
    draw_oval(0, 0.45, 0.72, 1, skin.tolist())
    rotation = rng.uniform(-0.25, 0.25)
    eye = rng.uniform(0.6, 2.4)
    for sign in (-1, 1):
        draw_oval(rotation + 0.3 * sign, 0.42, 0.11 * eye, 0.06 * eye, (0.25 * skin).tolist())
    draw_oval(rotation, 1.05, 0.22, 0.05, (0.55 * skin).tolist())
    grain = 1 + rng.uniform(0, 0.5) * (
        generate_noise(rng, (side, side), int(rng.integers(8, 50))) - 0.5
    )
    return (image * grain[..., None]).clip(0, 255).astype(np.uint8)


def render_decal(rng: np.random.Generator, height: int) -> UInt8[np.ndarray, "height width 4"]:
    """Render a logo, lettering or both, as premultiplied colours and opacity."""
    image = np.zeros((height, 3 * height, 4), np.uint8)
    if rng.random() < 0.5:  # printed on a label
        image[:] = (*(_sample_colour(rng) if rng.random() < 0.3 else [245] * 3), 255)
    logo, lettering = rng.permutation([True, rng.random() < 0.5])
    for _ in range(rng.integers(2, 6) * logo):
        centre = height * (np.array([0.5 if lettering else 1.5, 0.5]) + rng.uniform(-0.2, 0.2, 2))
        _draw_shape(rng, image, centre, height * rng.uniform(0.1, 0.45))
    if lettering:
        text = "".join(rng.choice(_LETTERS, rng.integers(2, 8)))
        font = int(rng.integers(5))
        weight = int(rng.integers(1, 5))
        left = height * int(logo)
        (width, text_height), _ = cv2.getTextSize(text, font, 1, weight)
        scale = min((3 * height - left) / width, 0.85 * height / text_height) * rng.uniform(0.7, 1)
        ink = _sample_colour(rng) if rng.random() < 0.5 else [15] * 3
        corner = left, round((height + text_height * scale) / 2)
        cv2.putText(image, text, corner, font, scale, (*ink, 255), weight, cv2.LINE_AA)
    return image


def _sample_colour(rng: np.random.Generator) -> list[float]:
    grey = rng.random()
    return (grey * rng.integers(256) + (1 - grey) * rng.integers(256, size=3)).tolist()


def _draw_shape(
    rng: np.random.Generator, image: np.ndarray, centre: np.ndarray, size: float
) -> None:
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.choice([3, 4, 6, 24])))
    ring = centre + size * rng.uniform(0.4, 1.2, 2) * np.c_[np.cos(angles), np.sin(angles)]
    cv2.fillPoly(image, [ring.astype(np.int32)], (*_sample_colour(rng), 255), cv2.LINE_AA)
