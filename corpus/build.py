"""Build the bundled model's training corpus from public datasets.

    python -m corpus.build --downloads DIR --out CORPUS --exclude EVALUATION_IMAGES...

DIR/construction-safety must hold that dataset's YOLO export; the other sources are downloaded. The
result is CORPUS/data.yaml. A second run reuses the converted images, so it can add `--teacher`.
"""

import csv
import re
import shutil
import zlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import tyro
import yaml

import jaxdet
from corpus import labels
from corpus.catalog import CLASS_NAMES, RESERVED_CAMERA, SOURCES, Source
from corpus.download import download_archives
from jaxdet.core.boxes import compute_area
from jaxdet.core.errors import FileError
from jaxdet.data.dataset import SPLITS, Sample, Split
from jaxdet.data.formats.yolo.writing import MIN_KEPT, write_sources
from jaxdet.data.quality.deduplication import find_training_duplicates
from jaxdet.data.quality.duplicates import get_roboflow_stem
from jaxdet.data.reading import read_as_stored
from jaxdet.io.image_io import Rgb, find_images, write_image
from jaxdet.io.parallel_reading import read_images, report_errors

MAX_SIDE = 640
VAL_IMAGES_PER_SOURCE = 60


def get_stem(path: Path) -> str:
    return get_roboflow_stem(path) or path.stem


def select_samples(
    source: Source, directory: Path, reserved_stems: set[str]
) -> tuple[list[Sample], list[Path]]:
    """Return the source's usable samples, one for each stem, and the images that it reserves."""
    dataset = read_as_stored(directory / source.data, (), SPLITS, keypoints=False)
    if unknown := set(source.rename) - set(dataset.classes):
        raise SystemExit(f"{source.name} has the classes {dataset.classes}, and not {unknown}.")
    dataset = dataset.remap_classes(CLASS_NAMES, dict.fromkeys(dataset.classes, "") | source.rename)
    by_stem: dict[str, Sample] = {}
    reserved_paths = []
    for name, split in dataset.splits.items():
        for sample in split.samples:
            stem = get_stem(sample.image_path)
            is_reserved_camera = source.name == f"{RESERVED_CAMERA[0]}+gloves" and re.fullmatch(
                RESERVED_CAMERA[1], stem
            )
            if is_reserved_camera or (source.splits == ("train",) and name != "train"):
                reserved_paths.append(sample.image_path)
            elif name in source.splits and re.fullmatch(source.stems, stem):
                by_stem.setdefault(stem, labels.convert_labels(sample, source))
    samples = [
        sample
        for stem, sample in sorted(by_stem.items())
        if stem not in reserved_stems
        and sample.labelled
        and (len(sample.boxes) or not source.absent)
    ]
    return samples[:: source.stride], reserved_paths


def convert_images(samples: list[Sample], source: Source, directory: Path) -> list[Sample]:
    """Write each image to `directory`, cropped of any padding and shrunk to `MAX_SIDE`."""

    def get_path(sample: Sample) -> Path:
        return directory / f"{get_stem(sample.image_path)}.jpg"

    def convert_image(sample: Sample, rgb: Rgb) -> Sample:
        if source.is_reflection_padded:
            left, top, right, bottom = labels.find_unpadded_window(rgb)
            corner = np.tile([left, top], 2)
            size = np.tile([right - left, bottom - top], 2)
            boxes = ((sample.boxes * np.tile(rgb.shape[1::-1], 2) - corner) / size).astype("f4")
            sample = replace(sample, boxes=boxes.clip(0, 1))
            sample = sample.select_rows(compute_area(sample.boxes) > MIN_KEPT * compute_area(boxes))
            rgb = rgb[top:bottom, left:right]
        if (scale := MAX_SIDE / max(rgb.shape)) < 1:
            rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        if not get_path(sample).exists():
            write_image(get_path(sample), rgb)
        return replace(sample, image_path=get_path(sample))

    is_converted = [get_path(x).exists() and not source.is_reflection_padded for x in samples]
    pairs = list(zip(samples, is_converted, strict=True))
    converted = [replace(sample, image_path=get_path(sample)) for sample, done in pairs if done]
    pending = {sample.image_path: sample for sample, done in pairs if not done}
    errors: list[FileError] = []
    converted += read_images(pending, lambda path, rgb: convert_image(pending[path], rgb), errors)
    report_errors(source.name, errors, skip_invalid=True)
    return sorted(converted, key=lambda sample: sample.image_path)


def apply_teacher(teacher: jaxdet.Detector, samples: list[Sample], source: Source) -> list[Sample]:
    views = Split(source.name, samples).decode(
        lambda sample, rgb: ((sample, rgb.shape[1::-1]), teacher.preprocess_image(rgb))
    )
    return [
        labels.complete_labels(sample, detections, size, source)
        for (sample, size), detections in teacher.stream(views)
    ]


def write_source(splits: dict[str, list[Sample]], source: Source, out: Path) -> list[dict]:
    """Write a dataset for each set of labelled classes, and return their entries in `sources:`."""
    return [
        entry
        | {
            "data": f"{source.name}/{entry['data']}",
            "weight": round(source.weight * entry["weight"], 3),
        }
        for entry in write_sources(splits, CLASS_NAMES, out / source.name)
    ]


def split_samples(samples: list[Sample], source: Source) -> dict[str, list[Sample]]:
    ordered = sorted(samples, key=lambda sample: zlib.crc32(sample.image_path.name.encode()))
    val_count = VAL_IMAGES_PER_SOURCE if source.is_scored else 0
    return {"val": ordered[:val_count], "train": ordered[val_count:]}


def build_corpus(
    downloads: Path,
    out: Path,
    exclude: tuple[Path, ...] = (),
    reserved: Path | None = None,
    teacher: str | None = None,
    teacher_image_size: int | None = None,
    teacher_sources: tuple[str, ...] = (),
) -> None:
    """Build the corpus.

    Args:
        downloads: The directory of the sources, each under its name.
        out: The corpus's directory.
        exclude: Directories of evaluation images. Their near-duplicates are left out.
        reserved: A CSV file with the columns source and stem, of further images to leave out.
        teacher: A model that labels the classes that a source lacks, in the training images.
        teacher_image_size: Unless set, the teacher's own.
        teacher_sources: The sources that the teacher labels. Unless set, all.
    """
    reserved_stems = defaultdict(set)
    for row in csv.DictReader(reserved.read_text().splitlines()) if reserved else ():
        reserved_stems[row["source"]].add(row["stem"])
    excluded_paths = [path for directory in exclude for path in find_images(directory)]
    samples_by_source = []
    sources = [x for x in SOURCES if not x.is_mined or (downloads / x.name).exists()]
    for source in sources:
        directory = downloads / source.dataset_name
        if not source.archives and not directory.exists():
            raise SystemExit(f"Put the YOLO export of {source.name} in {directory}.")
        download_archives(source.archives, directory)
        samples, paths = select_samples(source, directory, reserved_stems[source.dataset_name])
        samples_by_source.append(convert_images(samples, source, out / source.name / "images"))
        excluded_paths += paths
        print(f"{source.name}: {len(samples_by_source[-1]):,} images", flush=True)

    all_paths = [sample.image_path for samples in samples_by_source for sample in samples]
    (duplicates,) = find_training_duplicates([all_paths], [excluded_paths])
    print(f"{len(duplicates):,} duplicate one of {len(excluded_paths):,} evaluation images.")
    detector = teacher and jaxdet.load(
        teacher, image_size=teacher_image_size, confidence=labels.MATCHED_CONFIDENCE
    )
    entries = []
    for source, samples in zip(sources, samples_by_source, strict=True):
        splits = split_samples([x for x in samples if x.image_path not in duplicates], source)
        if detector and (not teacher_sources or source.name in teacher_sources):
            splits["train"] = apply_teacher(detector, splits["train"], source)
        shutil.rmtree(out / source.name / "subsets", ignore_errors=True)
        entries += write_source(splits, source, out)
    description = {"names": list(CLASS_NAMES), "sources": entries}
    (out / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False))


if __name__ == "__main__":
    tyro.cli(build_corpus)
