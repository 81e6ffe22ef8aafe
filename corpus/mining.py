"""Mine COCO for people whose caps, hats or hair the bundled model takes for hard hats.

    python -m corpus.mining --downloads DIR

It writes the dataset DIR/coco-hats, which `corpus.build` then includes.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import tyro

from corpus.catalog import MINING_ARCHIVES
from corpus.download import download_archives
from jaxdet.api.monitoring import open_analyzer, read_site
from jaxdet.core import bundled_assets
from jaxdet.io.image_io import Rgb, read_image, write_image

STORED_SIDE = 256  # this copy of COCO has every image stretched to a square
IMAGE_SIZE = 320
MIN_NECK_PIXELS = 18  # from the nose to a shoulder. A smaller person's hat has no detail
MIN_HELMET_SCORE = 0.1
_SIDES = np.arange(200, 641)  # that a COCO image may have, in pixels
_MAX_ROUNDING_ERROR = 1e-3  # pixels
_NOSE = 0
_SHOULDERS = slice(5, 7)


def recover_side(coordinates: np.ndarray) -> int | None:
    """Return the least image side at which normalized `coordinates` are all whole pixels."""
    pixels = np.outer(_SIDES, coordinates)
    is_whole = (abs(pixels - pixels.round()) < _MAX_ROUNDING_ERROR).all(axis=1)
    return int(_SIDES[is_whole][0]) if is_whole.any() else None


def has_large_head(keypoints: np.ndarray) -> bool:
    """Return whether any person's head is large in the image.

    `keypoints` has the shape (people, 17, 3), with normalized x and y, and a visibility.
    """
    nose = keypoints[:, _NOSE, None]
    shoulders = keypoints[:, _SHOULDERS]
    distances = STORED_SIDE * np.linalg.norm(nose[..., :2] - shoulders[..., :2], axis=-1)
    is_labelled = nose[..., 2] * shoulders[..., 2] > 0
    return bool((distances[is_labelled] >= MIN_NECK_PIXELS).any())


def read_candidates(directory: Path) -> Iterator[tuple[tuple[str, np.ndarray], Rgb]]:
    """Yield the stem, box labels and unstretched pixels of each image that has a large head."""
    for path in sorted((directory / "labels/train2017").glob("*.txt")):
        rows = np.loadtxt(path, ndmin=2)
        if not has_large_head(keypoints := rows[:, 5:].reshape(len(rows), -1, 3)):
            continue
        width, height = (recover_side(keypoints[..., axis].ravel()) for axis in (0, 1))
        if width and height:
            size = [round(STORED_SIDE * side / min(width, height)) for side in (width, height)]
            rgb = read_image(directory / "train2017" / f"{path.stem}.jpg")
            yield (path.stem, rows[:, :5]), cv2.resize(rgb, size, interpolation=cv2.INTER_CUBIC)


def mine_hard_negatives(downloads: Path) -> None:
    """Write `coco-hats` in `downloads`, the directory of the corpus's sources."""
    download_archives(MINING_ARCHIVES, directory := downloads / "coco-train")
    site_file = read_site(bundled_assets.SITE)
    require = {"helmet": site_file.site.require["helmet"]}
    site = site_file.site.model_copy(update={"image_size": IMAGE_SIZE, "require": require})
    analyzer = open_analyzer(replace(site_file, site=site), "auto")
    out = downloads / "coco-hats"
    (out / "labels/train").mkdir(parents=True)
    for (stem, rows), rgb, detections, _ in analyzer.run_first_pass(read_candidates(directory)):
        if (detections.scores[detections.labels == "helmet"] >= MIN_HELMET_SCORE).any():
            write_image(out / f"images/train/{stem}.jpg", rgb)
            np.savetxt(out / f"labels/train/{stem}.txt", rows, "%g")
    (out / "data.yaml").write_text("train: images/train\nnames: [person]\n")


if __name__ == "__main__":
    tyro.cli(mine_hard_negatives)
