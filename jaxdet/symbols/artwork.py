"""The fourteen symbols. Printing and rendering both draw these outlines."""

import functools

import cv2
import numpy as np
from jaxtyping import Float, UInt8

SYMBOLS = (
    "square", "triangle", "circle", "square_empty", "triangle_empty", "circle_empty",
    "square_half", "crescent", "star", "x", "arrow", "greater", "arrow_double", "circle_3of4",
)  # fmt: skip
SIDE = 4.0  # centimetres, of a symbol
PITCH = 4.6  # of a symbol with its white border

Code = tuple[int, ...]
"""Indices into `SYMBOLS`, from left to right as someone facing the wearer sees them."""
Ring = Float[np.ndarray, "points 2"]


def format_code(code: Code) -> str:
    return " ".join(SYMBOLS[symbol] for symbol in code)


def get_outline(symbol: int) -> list[Ring]:
    """Return a symbol's boundary, then any hole with opposite winding.

    It spans −1 to 1, with y upwards.
    """
    square = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)], float)
    triangle = np.array([(-1, -1), (1, -1), (0, 1)], float)
    circle = _create_arc(0, 360)
    star = _create_arc(90, 414, 10) * np.tile([1, 0.42], 5)[:, None]
    arm = np.array([(0.36, 0), (1, 0.64), (0.64, 1)])
    head = [(0.3, 0.05), (0.9, 0.05), (0, 1), (-0.9, 0.05), (-0.3, 0.05)]
    small_head = np.array([(0.2, 0.3), (0.65, 0.3), (0, 1), (-0.65, 0.3), (-0.2, 0.3)])
    rings = {
        "square": [square],
        "triangle": [triangle],
        "circle": [circle],
        "square_empty": [square, 0.68 * square[::-1]],
        "triangle_empty": [triangle, 0.52 * triangle[::-1] - (0, 0.18)],
        "circle_empty": [circle, 0.66 * circle[::-1]],
        "square_half": [square, np.array([(0, 0.8), (0.8, 0.8), (0.8, -0.8), (0, -0.8)])],
        "crescent": [np.vstack([_create_arc(50, 310), 0.768 * _create_arc(274, 86) + (0.589, 0)])],
        "star": [(star - (0, 0.095)) / (0.951, 0.905)],
        "x": [np.vstack([arm @ np.linalg.matrix_power([[0, 1], [-1, 0]], n) for n in range(4)])],
        "arrow": [np.array([(-0.3, -1), (0.3, -1), *head])],
        "greater": [np.array([(-0.9, -1), (-0.1, -1), (0.9, 0), (-0.1, 1), (-0.9, 1), (0.1, 0)])],
        "arrow_double": [np.vstack([small_head, -small_head])[:, ::-1]],
        "circle_3of4": [np.vstack([_create_arc(90, 360), (0, 0)])],
    }
    return rings[SYMBOLS[symbol]]


def render_strip(code: Code, pitch: int) -> UInt8[np.ndarray, "pitch width"]:
    """Render the row of stickers, black on white, with `pitch` pixels to each."""
    return np.hstack([_render_sticker(symbol, pitch) for symbol in code])


@functools.cache
def _render_sticker(symbol: int, pitch: int) -> UInt8[np.ndarray, "pitch pitch"]:
    supersampled_size = 512
    rings = [
        (0.5 + ring * (1, -1) * SIDE / PITCH / 2) * supersampled_size - 0.5
        for ring in get_outline(symbol)
    ]
    canvas = np.full((supersampled_size, supersampled_size), 255, np.uint8)
    cv2.fillPoly(canvas, [ring.round().astype(np.int32) for ring in rings], (0,))
    return cv2.resize(canvas, (pitch, pitch), interpolation=cv2.INTER_AREA)


def _create_arc(start: float, end: float, points: int = 73) -> Ring:
    angles = np.radians(np.linspace(start, end, points))
    return np.column_stack([np.cos(angles), np.sin(angles)])
