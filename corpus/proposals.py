"""Propose gloves, hands, boots and goggles in the corpus's images, with OWL-ViT (Apache-2.0).

    pip install torch transformers
    python -m corpus.proposals CORPUS/data.yaml --sources construction-safety shwd

It writes CORPUS/SOURCE/proposals/STEM.npy, which `corpus.proposal_labels` turns into labels. A
second run skips the images that have one.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
import transformers
import tyro

from corpus.catalog import CLASS_NAMES
from corpus.proposal_labels import PROMPTS, get_proposals_path
from jaxdet.core.boxes import cxcywh_to_xyxy
from jaxdet.data.dataset import Sample
from jaxdet.data.reading import read_dataset
from jaxdet.io.image_io import read_image

TEACHER = "google/owlvit-base-patch32"
CANVAS_SIDE = 768  # pixels. The teacher scores far lower at other sizes
MIN_PERSON_HEIGHT = 0.4  # of the image. The teacher misses a smaller person's gloves
MAX_PEOPLE = 4
MARGIN = 0.06  # around the people, as a fraction of their width and height
MAX_NARROW_ASPECT = 0.7  # width over height. Two narrow crops share a canvas
MAX_PROPOSALS = 60


class Crop(NamedTuple):
    """The part of an image that the teacher is shown.

    `window` holds every person in the image, as corners in pixels.
    """

    image_path: Path
    window: np.ndarray
    image_size: tuple[int, int]

    @property
    def is_narrow(self) -> bool:
        width, height = self.window[2:] - self.window[:2]
        return bool(width < MAX_NARROW_ASPECT * height)


class Teacher:
    def __init__(self) -> None:
        self.model = transformers.OwlViTForObjectDetection.from_pretrained(TEACHER)
        self.processor = transformers.AutoProcessor.from_pretrained(TEACHER)

    @torch.no_grad()
    def detect_objects(self, canvas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return normalized corners, and each box's score for each of `PROMPTS`."""
        text = [[f"a photo of a {prompt}" for prompt in PROMPTS]]
        outputs = self.model(**self.processor(text=text, images=canvas, return_tensors="pt"))
        return cxcywh_to_xyxy(outputs.pred_boxes[0].numpy()), outputs.logits[0].sigmoid().numpy()


def select_crop(sample: Sample) -> Crop | None:
    """Return the crop of the sample's people, if they are few and all large."""
    people = sample.boxes[sample.classes == CLASS_NAMES.index("person")]
    if not 0 < len(people) <= MAX_PEOPLE or min(people[:, 3] - people[:, 1]) < MIN_PERSON_HEIGHT:
        return None
    start, end = people[:, :2].min(axis=0), people[:, 2:].max(axis=0)
    corners = np.concatenate([start - MARGIN * (end - start), end + MARGIN * (end - start)])
    size = read_image(sample.image_path).shape[1::-1]
    return Crop(sample.image_path, (corners.clip(0, 1) * (size * 2)).round().astype(int), size)


def write_proposals(teacher: Teacher, crops: Sequence[Crop]) -> None:
    """Detect in the crops side by side, and write each one's rows of corners and scores."""
    cells = []
    for crop in crops:
        left, top, right, bottom = crop.window
        rgb = read_image(crop.image_path)[top:bottom, left:right]
        size = (CANVAS_SIDE // len(crops), CANVAS_SIDE)
        cells.append(cv2.resize(rgb, size, interpolation=cv2.INTER_CUBIC))
    boxes, scores = teacher.detect_objects(np.hstack(cells))
    boxes[:, ::2] *= len(crops)
    for index, (image_path, window, image_size) in enumerate(crops):
        is_own = boxes[:, ::2].mean(axis=1) // 1 == index
        corners = (boxes - (index, 0) * 2).clip(0, 1).reshape(-1, 2, 2)
        corners = (window[:2] + corners * (window[2:] - window[:2])) / image_size
        rows = np.hstack([corners.reshape(-1, 4), scores], dtype=np.float32)[is_own]
        (path := get_proposals_path(image_path)).parent.mkdir(exist_ok=True)
        np.save(path, rows[np.argsort(-rows[:, 4:].max(axis=1))[:MAX_PROPOSALS]])


def propose_objects(data: Path, /, sources: tuple[str, ...], max_wide_count: int = 700) -> None:
    """Write proposals for the training images of `sources`, in which people must be labelled.

    Args:
        max_wide_count: The most crops that take a whole canvas, from the first `sources` first.
    """
    samples = read_dataset(data, ["train"]).splits["train"].samples
    crops = [
        crop
        for source in sources
        for sample in samples
        if sample.image_path.resolve().parents[1].name == source
        if (crop := select_crop(sample))
    ]
    narrow = [crop for crop in crops if crop.is_narrow]
    wide_crops = [crop for crop in crops if not crop.is_narrow][:max_wide_count]
    print(f"{len(narrow):,} narrow and {len(wide_crops):,} wide crops", flush=True)
    teacher = Teacher()
    for group in (*itertools.batched(narrow, 2, strict=False), *zip(wide_crops, strict=True)):
        if not all(get_proposals_path(crop.image_path).exists() for crop in group):
            write_proposals(teacher, group)


if __name__ == "__main__":
    tyro.cli(propose_objects)
