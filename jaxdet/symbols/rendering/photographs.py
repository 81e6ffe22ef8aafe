"""The helmets in a user's dataset, cut out for stickers to be drawn on."""

import re

import cv2
import numpy as np

from jaxdet.core.errors import JaxdetError
from jaxdet.data.dataset import Dataset, Sample
from jaxdet.io.image_io import Rgb
from jaxdet.symbols.rendering.helmet import DETAIL, PIXELS, WIDTH

MIN_WIDTH = 32  # pixels
MAX_HELMETS = 5000
_RIM = 0.52  # below a box's top, in widths of it
_USUAL_NAME = re.compile(r"(with[ _-]?|safety[ _-]?)?(helmet|hard[ _-]?hat)s?", re.IGNORECASE)


def cut_helmets(dataset: Dataset, split: str, name: str | None, skip_invalid: bool) -> list[Rgb]:
    """Return a view of each large enough helmet.

    `name` is their class, unless it is a usual one.
    """
    names = [n for n in dataset.classes if (n == name if name else _USUAL_NAME.fullmatch(n))]
    if not names:
        raise JaxdetError(f"say which of {list(dataset.classes)} is a helmet, with --helmet-class")

    def crop_sample(sample: Sample, rgb: Rgb) -> list[Rgb]:
        labels = sample.get_labels((rgb.shape[1], rgb.shape[0]), dataset.classes)
        views = []
        for (x1, y1, x2, _), label in zip(labels.boxes.tolist(), labels.labels, strict=True):
            if label in names and x2 - x1 >= MIN_WIDTH:
                zoom = WIDTH * DETAIL / (x2 - x1)
                shift = PIXELS / 2 - zoom * np.array([(x1 + x2) / 2, y1 + _RIM * (x2 - x1)])
                move = np.column_stack([zoom * np.eye(2), shift])
                edge = cv2.BORDER_REPLICATE
                views.append(cv2.warpAffine(rgb, move, (PIXELS, PIXELS), borderMode=edge))
        return views

    helmets: list[Rgb] = []
    for views in dataset.splits[split].decode(crop_sample, skip_invalid=skip_invalid):
        helmets += views[: MAX_HELMETS - len(helmets)]
    if not helmets:
        raise JaxdetError(f"no '{names[0]}' in {split} is {MIN_WIDTH} pixels wide or more")
    return helmets
