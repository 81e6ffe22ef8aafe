"""A dataset of rendered helmets, to train a reader on."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from jaxdet.core.threads import map_ahead
from jaxdet.data.formats.yolo.writing import format_label_rows
from jaxdet.io.files import require_empty_directory, write_atomically
from jaxdet.io.image_io import Rgb, encode_image
from jaxdet.symbols.artwork import SYMBOLS
from jaxdet.symbols.reading.decoder import compute_window, crop_helmet
from jaxdet.symbols.rendering.helmet import Helmet, Pose
from jaxdet.symbols.rendering.optics import Optics

METRES = (4, 18)
LENGTHS = {0: 0.15, 3: 0.78, 4: 0.07}  # how often a helmet has so many stickers
_DESCRIPTION = f"""\
train: [train/images]
val: [val/images]
names: [{", ".join(SYMBOLS)}]
mirror: false  # a flipped symbol is another symbol
"""


def write_dataset(
    directory: Path, counts: Mapping[str, int], photographs: Mapping[str, Sequence[Rgb]], seed: int
) -> Path:
    """Write `counts` images for each split, and return the `data.yaml`."""
    require_empty_directory(directory)

    def write_sample(stream: int, split: str, index: int) -> None:
        rng = np.random.default_rng([seed, stream, index])
        rgb, rows = render_sample(rng, photographs.get(split, ()))
        (directory / split / "images" / f"{index:07}.jpg").write_bytes(encode_image(rgb))
        (directory / split / "labels" / f"{index:07}.txt").write_text(rows)

    for stream, (split, count) in enumerate(counts.items()):
        for kind in ("images", "labels"):
            (directory / split / kind).mkdir(parents=True)
        for _ in map_ahead(functools.partial(write_sample, stream, split), range(count)):
            pass
    write_atomically(directory / "data.yaml", _DESCRIPTION)
    return directory / "data.yaml"


def render_sample(rng: np.random.Generator, photographs: Sequence[Rgb]) -> tuple[Rgb, str]:
    """Render a helmet's crop as the reader gets it, and return it with its label file."""
    length = rng.choice(list(LENGTHS), p=list(LENGTHS.values()))
    code = tuple(rng.integers(len(SYMBOLS), size=length).tolist())
    photograph = photographs[int(rng.integers(len(photographs)))] if photographs else None
    pose = Pose(*np.radians([rng.uniform(-45, 45), rng.uniform(-10, 30), rng.normal(0, 10)]))
    optics = Optics.sample(rng, rng.uniform(*METRES))
    view = optics.capture(rng, Helmet(rng, code, photograph).render_view(pose), np.zeros(2))
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 100))]
    compressed = cv2.imdecode(cv2.imencode(".jpg", view.rgb, quality)[1], cv2.IMREAD_COLOR)
    window = compute_window(view.helmet)
    rgb = crop_helmet(np.asarray(compressed), window, 128)
    return rgb, format_label_rows(view.stickers, view.symbols, window)
