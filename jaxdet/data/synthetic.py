"""Rendered building sites, with cartoon workers who may wear a helmet and a vest."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from jaxdet.data.formats.yolo.writing import format_label_rows
from jaxdet.io.files import write_atomically
from jaxdet.io.image_io import Rgb, write_image
from jaxdet.io.video.video_file import VideoWriter

CLASSES = ("person", "helmet", "vest")

_HELMETS = ((250, 215, 30), (245, 245, 245), (225, 45, 40), (40, 110, 235))
_VESTS = ((255, 115, 15), (195, 250, 30))
_SKINS = ((240, 200, 165), (200, 150, 110), (135, 90, 60))

Label = tuple[int, tuple[int, int, int, int]]
Stickers = Sequence[np.ndarray]
"""Grey images to put on the fronts of helmets."""


def write_dataset(
    directory: Path, *, train: int, val: int, size: int, seed: int = 0, stickers: Stickers = ()
) -> Path:
    """Write a YOLO dataset of rendered scenes, and return its `data.yaml`."""
    rng = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        for index in range(count):
            image, labels = render_scene(rng, size, stickers)
            classes, boxes = map(np.array, zip(*labels, strict=True))
            write_image(directory / split / "images" / f"{index:04}.jpg", image)
            write_atomically(
                directory / split / "labels" / f"{index:04}.txt",
                format_label_rows(1.0 * boxes, classes, (0, 0, size, size)),
            )
    description = f"train: train/images\nval: val/images\nnames: [{', '.join(CLASSES)}]\n"
    write_atomically(directory / "data.yaml", description)
    return directory / "data.yaml"


def render_scene(
    rng: np.random.Generator, size: int, stickers: Stickers = ()
) -> tuple[Rgb, list[Label]]:
    """Render a square scene with one to three workers, and return it with its labels in pixels."""
    image = _draw_background(rng, size)
    labels = []
    lane = size / 3
    for index in rng.permutation(3)[: rng.integers(1, 4)]:
        height = size * rng.uniform(0.45, 0.8)
        left = index * lane + rng.uniform(0, lane - 0.4 * height)
        labels += _draw_worker(
            image, rng, left, rng.uniform(0, size - height), height, stickers=stickers
        )
    return _add_noise(image, rng), labels


def write_clip(
    path: Path, *, size: int, seconds: int = 8, frame_rate: int = 10, stickers: Stickers = ()
) -> None:
    """Write a clip of two workers who cross. One has no vest, and the other takes off a helmet."""
    noise = np.random.default_rng(0)
    scenery = _draw_background(np.random.default_rng(1), size)
    with VideoWriter(path) as writer:
        for frame, progress in enumerate(np.linspace(0, 1, seconds * frame_rate)):
            image = scenery.copy()
            far_rng = np.random.default_rng(2)
            near_rng = np.random.default_rng(3)
            location = size * (0.75 - 0.7 * progress), 0.2 * size, 0.5 * size
            _draw_worker(
                image,
                far_rng,
                *location,
                helmet=bool(progress < 0.7),
                vest=True,
                stickers=stickers[:1],
            )
            location = size * (0.02 + 0.7 * progress), 0.3 * size, 0.62 * size
            _draw_worker(
                image, near_rng, *location, helmet=True, vest=False, stickers=stickers[1:2]
            )
            writer.write(_add_noise(image, noise), frame / frame_rate)


def _add_noise(image: Rgb, rng: np.random.Generator) -> Rgb:
    return (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8)


def _draw_background(rng: np.random.Generator, size: int) -> Rgb:
    image = np.empty((size, size, 3), np.uint8)
    horizon = round(size * rng.uniform(0.25, 0.6))
    image[:horizon] = np.array([150, 185, 215]) + rng.integers(-25, 25, 3)
    image[horizon:] = np.array([160, 140, 115]) + rng.integers(-25, 25, 3)
    for _ in range(4):  # buildings
        left = rng.integers(size)
        width = rng.integers(size // 3)
        rise = rng.integers(horizon)
        image[horizon - rise : horizon, left : left + width] = rng.integers(110, 190)
    for _ in range(3):  # scaffolding
        start, end = rng.integers(size, size=(2, 2)).tolist()
        cv2.line(image, start, end, (115, 110, 105), max(size // 128, 1))
    return image


def _draw_worker(
    image: Rgb,
    rng: np.random.Generator,
    left: float,
    top: float,
    height: float,
    helmet: bool | None = None,
    vest: bool | None = None,
    stickers: Stickers = (),
) -> list[Label]:
    """Draw a worker. Unless specified, each item is worn at random."""

    def convert_to_pixels(x1: float, y1: float, x2: float, y2: float) -> tuple[int, int, int, int]:
        """Convert from fractions of the worker's height to pixels."""
        xs = left + height * np.array([x1, x2])
        ys = top + height * np.array([y1, y2])
        return round(xs[0]), round(ys[0]), round(xs[1]), round(ys[1])

    def fill_polygon(box: tuple[int, int, int, int], colour: object) -> None:
        image[box[1] : box[3], box[0] : box[2]] = colour

    def draw_dome(box: tuple[int, int, int, int], colour: tuple[int, ...]) -> None:
        centre = ((box[0] + box[2]) // 2, box[3])
        axes = ((box[2] - box[0]) // 2, box[3] - box[1])
        cv2.ellipse(image, centre, axes, 0, 180, 360, colour, cv2.FILLED)

    labels = [(0, convert_to_pixels(0, 0, 0.4, 1))]
    shirt, trousers = rng.integers(25, 100, (2, 3))
    fill_polygon(convert_to_pixels(0.13, 0.1, 0.27, 0.28), _SKINS[rng.integers(len(_SKINS))])
    fill_polygon(convert_to_pixels(0, 0.28, 0.4, 0.6), shirt)
    fill_polygon(convert_to_pixels(0.07, 0.6, 0.18, 1), trousers)
    fill_polygon(convert_to_pixels(0.22, 0.6, 0.33, 1), trousers)
    if helmet or (helmet is None and rng.random() < 0.7):
        labels.append((1, convert_to_pixels(0.07, 0, 0.33, 0.16)))
        draw_dome(labels[-1][1], _HELMETS[rng.integers(len(_HELMETS))])
        if stickers:
            x1, y1, x2, y2 = convert_to_pixels(0.12, 0.09, 0.28, 0.145)
            row = stickers[int(rng.integers(len(stickers)))]
            row = cv2.resize(row, (x2 - x1, y2 - y1), interpolation=cv2.INTER_AREA)
            fill_polygon((x1, y1, x2, y2), row[..., None])
    else:
        draw_dome(convert_to_pixels(0.12, 0, 0.28, 0.12), (50, 35, 25))
    if vest or (vest is None and rng.random() < 0.7):
        labels.append((2, convert_to_pixels(0.06, 0.28, 0.34, 0.62)))
        fill_polygon(labels[-1][1], _VESTS[rng.integers(len(_VESTS))])
        fill_polygon(convert_to_pixels(0.06, 0.47, 0.34, 0.51), (215, 215, 215))
    return labels
