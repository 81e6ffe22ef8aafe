"""The COCO format: a JSON file for each split."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdet.core.errors import FileError
from jaxdet.data.dataset import MAX_KEYPOINTS, Dataset, KeypointSchema, Repair
from jaxdet.data.formats.coco_file import CocoFile, NotCocoError, parse_id
from jaxdet.data.formats.json_file import Record
from jaxdet.data.formats.layout import ImageIndex, get_split_name
from jaxdet.data.formats.shapes import bound_rotated_box
from jaxdet.data.pixel_labels import Object, SplitBuilder, parse_float


def find_coco(root: Path, files: Sequence[Path], keypoints: bool) -> dict[str, CocoFile]:
    """Return each split's file, choosing `person_keypoints` or `instances` by `keypoints`."""
    excluded_prefixes = ("captions_", "instances_" if keypoints else "person_keypoints_")
    paths = defaultdict(list)
    for path in (file for file in files if file.suffix.lower() == ".json"):
        paths[get_split_name(path.relative_to(root).parts) or "train"].append(path)
    files_by_split: dict[str, CocoFile] = {}
    for split, candidates in paths.items():
        preferred = [path for path in candidates if not path.name.startswith(excluded_prefixes)]
        for path in preferred or candidates:
            with contextlib.suppress(NotCocoError):
                file = CocoFile(path)
                if files_by_split.setdefault(split, file) is not file:
                    message = (
                        f"{files_by_split[split].path.name} and {path.name} could each be {split}"
                    )
                    raise FileError(root, f"{message}; pass one of them")
    return files_by_split


def read_coco(
    files_by_split: dict[str, CocoFile], files: Sequence[Path], keypoints: bool
) -> Dataset:
    """Read COCO files, whose images are among `files`. Category IDs may differ between splits."""
    names = {
        split: files_by_split[split].get_class_names()
        for split in sorted(files_by_split, key="train".__ne__)
    }
    classes = list(
        dict.fromkeys(name for categories in names.values() for name in categories.values())
    )
    keypoint_schema = (
        _read_keypoint_schema(files_by_split[next(iter(names))]) if keypoints else None
    )
    index = ImageIndex(files)
    splits = {}
    for split, file in files_by_split.items():
        builder = SplitBuilder(keypoint_schema.keypoints if keypoint_schema else 0)
        ids = {key: classes.index(name) for key, name in names[split].items()}
        for key, image in file.images.items():
            try:
                file_name = str(image.get("file_name") or "")
                if not (image_path := index.find(file_name, file.path, split)):
                    raise file.create_error(image, f"the image '{file_name[:200]}' was not found")
                _add_image(builder, image_path, image, file.annotations.get(key, []), file, ids)
            except FileError as error:
                builder.errors.append(error)
        for key in sorted(file.annotations.keys() - file.images.keys()):
            builder.errors.append(
                file.create_error(file.annotations[key][0], f"no image has the id {key}")
            )
        splits[split] = builder.finish(split)
    return Dataset(tuple(classes), splits, keypoint_schema)


def _add_image(
    builder: SplitBuilder,
    image_path: Path,
    image: Record,
    annotations: list[Record],
    file: CocoFile,
    ids: dict[str, int],
) -> None:
    """Add an image.

    The builder gets record indices as line numbers, since finding real ones is slow.
    """
    records = [image, *annotations]
    objects = []
    repair_count = len(builder.repairs)
    record_index = 0
    try:
        width, height = (
            parse_float(image.get(key) or 0, f"'{key}'") for key in ("width", "height")
        )
        for record_index, record in enumerate(annotations, 1):
            if _is_crowd(record):
                builder.repairs.append(Repair("crowds dropped", file.path, record_index))
            else:
                objects.append(
                    _parse_annotation(record, ids, builder.keypoints)._replace(line=record_index)
                )
        builder.add(image_path, objects, file.path, (width, height), 0)
    except ValueError as error:
        raise file.create_error(records[record_index], str(error)) from None
    except FileError as error:
        raise (
            error if error.line is None else file.create_error(records[error.line], error.message)
        ) from None
    finally:
        builder.repairs[repair_count:] = [
            Repair(repair.kind, file.path, file.find_line(records[repair.line or 0]))
            for repair in builder.repairs[repair_count:]
        ]


def _get_attributes(record: Record) -> dict[str, Any]:
    attributes = record.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def _is_crowd(record: Record) -> bool:
    """Return whether an annotation is a crowd.

    CVAT, which gives every shape an `occluded` attribute, sets `iscrowd` on every mask.
    """
    attributes = _get_attributes(record)
    flag = record.get("iscrowd")
    if "occluded" in attributes:
        flag = attributes.get("is_crowd", attributes.get("iscrowd"))
    return parse_id(flag).lower() in ("1", "true")


def _parse_annotation(record: Record, ids: dict[str, int], keypoints: int) -> Object:
    if (category := parse_id(record.get("category_id"))) not in ids:
        raise ValueError(f"no category has the id {category[:40]}")
    outline = record.get("segmentation")
    if not record.get("bbox") and outline and isinstance(outline, list):
        points = np.concatenate([_parse_floats(ring, "segmentation", 2) for ring in outline])
        box = [*points.min(axis=0), *points.max(axis=0)]
    else:
        ((x, y, width, height),) = _parse_floats(record.get("bbox"), "bbox", 4, rows=1)
        degrees = parse_float(_get_attributes(record).get("rotation") or 0, "'rotation'")
        box = bound_rotated_box([x, y, x + width, y + height], degrees)
    if keypoints and record.get("keypoints"):
        return Object(
            ids[category], box, None, _parse_floats(record["keypoints"], "keypoints", 3, keypoints)
        )
    return Object(ids[category], box)


def _parse_floats(values: Any, key: str, columns: int, rows: int | None = None) -> np.ndarray:
    count = len(values) if isinstance(values, list) else 0
    if not count or count % columns or count // columns != (rows or count // columns):
        raise ValueError(
            f"'{key}' must be a list of {rows * columns if rows else 'pairs of'} numbers"
        )
    return np.array([parse_float(value, f"each of '{key}'") for value in values]).reshape(
        -1, columns
    )


def _read_keypoint_schema(file: CocoFile) -> KeypointSchema | None:
    """Return the keypoint schema, pairing keypoints by the words left and right in their names."""
    keypoint_categories = [
        r for r in file.categories.values() if isinstance(r.get("keypoints"), list)
    ]
    name_lists = {
        tuple(str(name).lower() for name in r["keypoints"]) for r in keypoint_categories
    } - {()}
    if not name_lists:
        return None
    names = name_lists.pop()
    if name_lists or len(names) > MAX_KEYPOINTS:
        raise file.create_error(
            keypoint_categories[-1],
            f"all classes must have one list of up to {MAX_KEYPOINTS} keypoints",
        )
    opposite = [
        n.replace("left", "right") if "left" in n else n.replace("right", "left") for n in names
    ]
    has_mirror_pairs = opposite != list(names) and sorted(opposite) == sorted(set(names))
    return KeypointSchema(
        len(names), tuple(map(names.index, opposite)) if has_mirror_pairs else None
    )
