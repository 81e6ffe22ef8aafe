"""Generation of a verifier's training crops from a labelled dataset."""

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import yaml

from jaxdet.core.errors import JaxdetError
from jaxdet.core.letterbox import GREY
from jaxdet.core.names import index_names
from jaxdet.data.dataset import Dataset, Sample
from jaxdet.data.formats.yolo.writing import write_sources
from jaxdet.io.files import require_empty_directory, write_atomically
from jaxdet.io.image_io import Rgb, write_image
from jaxdet.monitoring.analysis.body import Body
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
from jaxdet.monitoring.site_config import Site
from jaxdet.monitoring.verification.crops import draw_crop
from jaxdet.monitoring.verification.labels import CropLabel, displace_worn_objects, label_targets

CROP_SIDE = 96
CENTRAL_BOX = (0.25, 0.25, 0.75, 0.75)  # the label of a crop's object, as fractions of the crop
DEGRADED_FRACTION = 0.15  # of the training images: compressed and blurred before cropping
CLOSE_UP_SIDE = 48  # in the image's pixels


class Crop(NamedTuple):
    """A crop that has been written to disk.

    `image_weight` is the sampling weight of the image that it is from.
    """

    path: Path
    label: CropLabel
    image_weight: float = 1.0


def list_verified_classes(site: Site) -> tuple[str, ...]:
    items = [item for item in site.require.values() if item.verification_crop]
    return tuple(dict.fromkeys(name for item in items for name in item.worn + item.missing))


def write_crop(rgb: Rgb, box: np.ndarray, crop_ratio: float, path: Path) -> Path:
    draw_crop(rgb, box, crop_ratio, cell := np.full((CROP_SIDE, CROP_SIDE, 3), GREY, np.uint8))
    write_image(path, cell)
    return path


def create_sample(
    path: Path,
    class_name: str | None,
    labelled: Sequence[str],
    names: tuple[str, ...],
    weight: float,
) -> Sample:
    """Return a crop's sample. A `class_name` of None is background."""
    classes = np.array(index_names([class_name] if class_name else [], names), np.int32)
    boxes = np.tile(np.array(CENTRAL_BOX, np.float32), (len(classes), 1))
    return Sample(path, boxes, classes, None, frozenset(index_names(labelled, names)), weight)


def create_weighted_samples(crops: Sequence[Crop], names: tuple[str, ...]) -> list[Sample]:
    """Return the crops as samples that favour rare classes and the detector's errors."""
    counts = Counter(crop.label.class_name for crop in crops)
    samples = []
    for path, label, image_weight in crops:
        rarity = max(counts.values()) / counts[label.class_name]
        weight = math.sqrt(rarity * image_weight) * _compute_difficulty(label)
        # Few distinct weights occur, since each needs its own entry in `sources:`.
        weight = 2.0 ** round(np.clip(math.log2(weight), -4, 4))
        samples.append(create_sample(path, label.class_name, label.labelled, names, weight))
    return samples


def write_verifier_dataset(
    analyzer: FrameAnalyzer, dataset: Dataset, out: Path, skip_invalid: bool
) -> Path:
    """Write crops of the train and val splits to `out`, and return its `data.yaml`."""
    if not (names := list_verified_classes(analyzer.site)):
        raise JaxdetError("no item of the site has a 'verification_crop'")
    dataset.require_outside(out)
    require_empty_directory(out)
    splits = {}
    for name, prepare in (("train", _degrade_some), ("val", lambda sample, rgb: (sample, rgb))):
        images = dataset.splits[name].decode(prepare, skip_invalid=skip_invalid)
        crops = list(_write_crops(analyzer, dataset.classes, images, out / "images" / name))
        if not any(crop.label.class_name for crop in crops):
            raise JaxdetError(f"the {name} split has no label of any of {list(names)}")
        splits[name] = create_weighted_samples(crops, names)
    sources = write_sources(splits, names, out)
    description = {"names": list(names), "duplicates": "keep", "sources": sources}
    write_atomically(out / "data.yaml", yaml.safe_dump(description, sort_keys=False))
    return out / "data.yaml"


def _write_crops(
    analyzer: FrameAnalyzer,
    dataset_names: tuple[str, ...],
    images: Iterable[tuple[Sample, Rgb]],
    directory: Path,
) -> Iterator[Crop]:
    site = analyzer.site
    count = 0
    for sample, rgb, detections in analyzer.detect_unverified(images):
        size = (rgb.shape[1], rgb.shape[0])
        names = detections.names
        labels = sample.get_labels(size, dataset_names).remap_classes(names)
        labelled_ids = range(len(dataset_names)) if sample.labelled is None else sample.labelled
        indices = index_names([dataset_names[index] for index in labelled_ids], names)
        labelled = {names[index] for index in indices if index >= 0}
        people = labels[labels.labels.isin(site.person)].boxes.tolist()
        labelled_bodies = [Body(tuple(box), 1.0, None, size) for box in people]
        rng = np.random.default_rng(count)
        for item in site.require.values():
            if item.verification_crop:
                for label in (
                    *label_targets(item, detections, labels, labelled, labelled_bodies),
                    *displace_worn_objects(item, labels, rng),
                ):
                    path = directory / f"{(count := count + 1):07}.jpg"
                    write_crop(rgb, label.box, item.verification_crop, path)
                    yield Crop(path, label, sample.weight)


def _degrade_some(sample: Sample, rgb: Rgb) -> tuple[Sample, Rgb]:
    """Training cannot do this to a crop, whose pixels are not the camera's."""
    rng = np.random.default_rng(zlib.crc32(sample.image_path.name.encode()))
    if rng.random() < DEGRADED_FRACTION:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(5, 20))]
        decoded: Any = cv2.imdecode(cv2.imencode(".jpg", rgb, quality)[1], cv2.IMREAD_COLOR)
        rgb = cv2.GaussianBlur(decoded, (0, 0), rng.uniform(0.5, 1.2))
    return sample, rgb


def _compute_difficulty(label: CropLabel) -> float:
    if label.class_name is None:
        return 0.4
    is_uncertain = label.other_score >= 0.08 or label.own_score < 0.3
    is_close_up = (label.box[2:] - label.box[:2]).max() >= CLOSE_UP_SIDE
    return (3.0 if label.other_score >= 0.2 else 1.0 if is_uncertain else 0.5) * 1.5**is_close_up
