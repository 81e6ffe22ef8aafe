"""The YOLO format: pairing each image that a `data.yaml` names with its label file."""

import contextlib
import difflib
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.core.names import normalize_name
from jaxdet.data.dataset import MAX_CLASSES, SPLITS, Dataset, KeypointSchema, Repair, Sample, Split
from jaxdet.data.formats.layout import ImageIndex, find_other_annotation, get_split_name
from jaxdet.data.formats.paths import normalize_split_name
from jaxdet.data.formats.yolo.darknet import (
    check_class_lists,
    read_class_list,
    read_darknet_description,
)
from jaxdet.data.formats.yolo.description import (
    normalize_keys,
    read_allows_flip,
    read_class_names,
    read_flip_indices,
    read_keypoint_shape,
)
from jaxdet.data.formats.yolo.label_files import LabelFinder
from jaxdet.data.formats.yolo.labels import RowFormat, read_labels
from jaxdet.data.formats.yolo.listing import (
    AbsentSplitError,
    Listing,
    check_relocations,
    list_background_directories,
    list_split,
    list_split_keys,
)
from jaxdet.data.label_repair import LabelCollector
from jaxdet.io.yaml_file import YamlFile, read_yaml

_BACKGROUND_NAMES = ("background", "backgrounds", "bg", "negative", "negatives", "empty")


def read_yolo(
    path: Path, splits: Sequence[str], optional: Sequence[str], keypoints: bool
) -> Dataset:
    is_darknet = path.suffix.lower() == ".data"
    description = read_darknet_description(path) if is_darknet else normalize_keys(read_yaml(path))
    classes = read_class_names(description)
    shape = read_keypoint_shape(description)
    keypoint_schema = None
    if keypoints and shape[0]:
        keypoint_schema = KeypointSchema(shape[0], read_flip_indices(description, shape[0]))
    row = RowFormat(*shape, read=keypoint_schema is not None)
    if lacks_val := not list_split_keys(description, "val"):
        other_keys = [key.lower() for key in description.values if key != "eval"]  # Darknet's
        if suggestions := difflib.get_close_matches("val", other_keys, 1):
            raise FileError(path, f"has no 'val:' line; is '{suggestions[0]}' meant to be it?")
        splits = list(dict.fromkeys("train" if name == "val" else name for name in splits))
    listings = {}
    for name in dict.fromkeys([*splits, *optional]):
        # Exports name a test split that they lack.
        with contextlib.suppress(*([] if name in splits else [AbsentSplitError])):
            listing = list_split(description, name)
            check_relocations(description, name, listing)
            listings[name] = listing
    finder = LabelFinder()
    backgrounds = list_background_directories(description)
    for listing in listings.values():
        _refuse_unlabelled_directories(listing, finder, backgrounds)
    check_class_lists(finder.list_class_lists(path.absolute().parent), classes, path)
    read_splits = {name: _read_split(name, x, classes, row) for name, x in listings.items()}
    return Dataset(classes, read_splits, keypoint_schema, read_allows_flip(description), lacks_val)


def read_undescribed(root: Path, files: Sequence[Path], class_lists: Sequence[Path]) -> Dataset:
    """Read a directory that has lists of class names instead of a data.yaml.

    Its splits are those of list files such as `train.txt` or, without any, of its directories'
    names. With no `class_lists`, each class is named for its ID.
    """
    list_directory = root
    classes = tuple(map(str, range(MAX_CLASSES)))
    if class_lists:
        longest = max(class_lists, key=lambda path: len(read_class_list(path)))
        list_directory = longest.parent
        classes = read_class_list(longest)
        check_class_lists(class_lists, classes, longest)
    images = ImageIndex(files).image_paths
    image_stems = {path.stem for path in images}
    list_files = {
        normalize_split_name(path.stem): os.fspath(path.absolute())
        for path in files
        if path.parent in (root, list_directory) and path.suffix.lower() == ".txt"
        if normalize_split_name(path.stem) in SPLITS and path.stem not in image_stems
    }
    listings = defaultdict[str, Listing](lambda: Listing([], [root], [], []))
    directory_splits = [get_split_name(path.relative_to(root).parts[:-1]) for path in images]
    if "train" in list_files and ("val" in list_files or "val" not in directory_splits):
        description = YamlFile(root / "train.txt", list_files, {(name,): 1 for name in list_files})
        for name in list_files:
            with contextlib.suppress(AbsentSplitError):
                listings[name] = list_split(description, name)
    else:
        for path, split_name in zip(images, directory_splits, strict=True):
            listings[split_name or "train"].image_paths.append(path)
    for listing in listings.values():
        _refuse_unlabelled_directories(listing, LabelFinder(), [])
    splits = {name: _read_split(name, x, classes, RowFormat()) for name, x in listings.items()}
    if not class_lists:
        samples = (sample for split in splits.values() for sample in split.samples)
        max_class_id = max((sample.classes.max(initial=0) for sample in samples), default=0)
        classes = classes[: max_class_id + 1]
        first_name, first = next(iter(splits.items()))
        repair = Repair("no data.yaml or classes.txt, so classes are named for their ids", root)
        splits[first_name] = replace(first, repairs=[repair, *first.repairs])
    return Dataset(classes, splits)


def _refuse_unlabelled_directories(
    listing: Listing, finder: LabelFinder, backgrounds: Sequence[Path]
) -> None:
    """Move the images of each directory that has no label file at all to `listing.errors`.

    They would otherwise teach a model that their objects are background.
    """
    images_by_directory = defaultdict(list)
    labelled_directories = set()
    for path in listing.image_paths:
        images_by_directory[path.parent].append(path)
        if finder.find_label_file(path):
            labelled_directories.add(path.parent)
    if not labelled_directories:  # `_read_split` reports that
        return
    refused = set()
    for directory, images in images_by_directory.items():
        is_declared = any(map(directory.is_relative_to, backgrounds))
        is_listed = directory in listing.directories
        is_evident = len(images) == 1 or normalize_name(directory.name) in _BACKGROUND_NAMES
        if directory in labelled_directories or is_declared or (is_evident and not is_listed):
            continue
        refused.add(directory)
        message = (
            f"none of its {len(images):,} images has a label file. Put those in a 'labels' "
            "directory beside it. If the images show no objects, list the directory under "
            "'background:' in data.yaml, or give them empty label files"
        )
        listing.errors.append(FileError(directory, message))
    listing.image_paths = [path for path in listing.image_paths if path.parent not in refused]


def _read_split(name: str, listing: Listing, classes: tuple[str, ...], row: RowFormat) -> Split:
    finder = LabelFinder()
    files = {image: finder.find_label_file(image) for image in listing.image_paths}
    image_counts = Counter(files.values())
    samples = []
    repairs = list(listing.repairs)
    errors = list(listing.errors)
    first_locations: dict[int, tuple[Path, int]] = {}
    for image, file in files.items():
        if file is None:
            if error := find_other_annotation(image, finder.get_label_directories(image.parent)):
                errors.append(error)
                continue
            repairs.append(Repair("images with no label file, taken as background", image))
            samples.append(Sample(image, *LabelCollector(image, []).to_arrays(row.keypoints_read)))
            continue
        try:
            if image_counts[file] > 1:
                raise FileError(image, f"another image also claims the labels in {file}")
            arrays, lines, file_repairs = read_labels(file, row)
            first_locations = {
                class_id: (file, line) for class_id, line in lines.items()
            } | first_locations
            for class_id, line in lines.items():
                if class_id >= len(classes):
                    raise FileError(file, _create_unknown_class_error(class_id, classes), line)
        except FileError as error:
            errors.append(error)
        else:
            samples.append(Sample(image, *arrays))
            repairs += file_repairs

    if listing.directories:
        orphans = [file for file in finder.list_seen_files() if file not in image_counts]
        repairs += [Repair("label files with no image, ignored", file) for file in orphans]
    if first_locations and min(first_locations) > 0 and max(first_locations) == len(classes):
        # Skipping the offending images would leave every other label one class off.
        file, line = first_locations[len(classes)]
        hint = "No label has the id 0, so the ids look 1-based: subtract 1 from each."
        raise FileError(file, f"{_create_unknown_class_error(len(classes), classes)}. {hint}", line)
    # Training images that all have an empty label file are a source of backgrounds.
    is_background = name == "train" and len(image_counts) == len(samples)
    if not errors and not is_background and not any(len(sample.boxes) for sample in samples):
        raise JaxdetError(
            f"the {name} split has no labels at all. Each image needs a .txt file of its own "
            f"name, beside it or in a 'labels' directory that matches "
            f"{listing.image_paths[0].parent}"
        )
    if row.read and not errors and not any(np.any(sample.keypoints) for sample in samples):
        raise JaxdetError(f"the dataset has a 'kpt_shape', but no keypoint of {name} is labelled")
    return Split(name, samples, repairs, errors)


def _create_unknown_class_error(class_id: int, classes: tuple[str, ...]) -> str:
    return f"class id {class_id} is outside the names, whose ids run from 0 to {len(classes) - 1}"
