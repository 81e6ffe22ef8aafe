"""LabelMe's JSON: a file for each image."""

import base64
import binascii
import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

from jaxdet.data.dataset import Dataset, Repair
from jaxdet.data.formats.builder import DatasetBuilder
from jaxdet.data.formats.json_file import JsonFile, Record
from jaxdet.data.formats.shapes import Box, bound_ellipse, bound_points
from jaxdet.data.pixel_labels import Object, SplitBuilder, parse_float
from jaxdet.io.files import get_cache_directory, write_atomically

_TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_RESERVED_LABELS = ("__ignore__", "_background_")


def read_labelme(root: Path, files: Sequence[Path]) -> Dataset:
    """Read LabelMe files, with the classes in alphabetical order. Other JSON files are ignored."""
    builder = DatasetBuilder(root, files)
    for path in (file for file in files if file.suffix.lower() == ".json"):
        split_name = builder.get_split_name(path)
        with builder.collect_errors(split_name) as split:
            image_path = builder.images.find(path.stem, path, split_name)
            builder.annotated_images.update([image_path] if image_path else [])
            file = JsonFile(path)
            if not is_labelme(file):
                builder.annotated_images.discard(image_path)
                continue
            content = file.content
            image_path = (
                image_path
                or builder.images.find(str(content.get("imagePath") or ""), path, split_name)
                or _extract_image(file)
            )
            if image_path is None:
                split.repairs.append(Repair("label files with no image, ignored", path))
                continue
            builder.annotated_images.add(image_path)
            try:
                width, height = (
                    parse_float(content.get(key) or 0, f"'{key}'")
                    for key in ("imageWidth", "imageHeight")
                )
            except ValueError as error:
                raise file.create_error(content, str(error)) from None
            split.add(image_path, _read_objects(file, builder, split), path, (width, height), 1)
    builder.add_unannotated_images(builder.get_split_name)
    return builder.build_dataset()


def is_labelme(file: JsonFile) -> bool:
    return isinstance(file.content, Record) and {"shapes", "imagePath"} <= file.content.keys()


def _read_objects(file: JsonFile, builder: DatasetBuilder, split: SplitBuilder) -> list[Object]:
    """Read the shapes. Polygons with one label and one `group_id` are merged into one object."""
    objects: dict[object, Object] = {}
    for shape in file.get_records(file.content, "shapes"):
        line = file.find_line(shape)
        shape_type = shape.get("shape_type") or "polygon"
        if shape_type in _TYPES_WITHOUT_AREA:
            split.repairs.append(Repair("points, lines and tags, ignored", file.path, line))
            continue
        if shape.get("label") in _RESERVED_LABELS:
            split.repairs.append(Repair("regions marked to be ignored", file.path, line))
            continue
        class_id = builder.get_class_id(shape.get("label"), file.path, line)
        try:
            box = _read_box(shape.get("points"), is_circle=shape_type == "circle")
        except ValueError as error:
            raise file.create_error(shape, str(error)) from None
        is_grouped = shape_type == "polygon" and shape.get("group_id") is not None
        key = (class_id, str(shape["group_id"])) if is_grouped else shape.index
        if other := objects.get(key):
            box = bound_points([box[:2], box[2:], other.box[:2], other.box[2:]])
        objects[key] = Object(class_id, box, line)
    return list(objects.values())


def _read_box(points: object, is_circle: bool) -> Box:
    is_pair_list = isinstance(points, list) and all(
        isinstance(x, list) and len(x) == 2 for x in points
    )
    if not isinstance(points, list) or not is_pair_list or len(points) < 2:
        raise ValueError("'points' must be a list of at least two [x, y] pairs")
    pairs = [[parse_float(value, "each of 'points'") for value in pair] for pair in points]
    if is_circle:  # the centre, and a point on the edge
        radius = math.dist(pairs[0], pairs[1])
        return bound_ellipse(pairs[0][0], pairs[0][1], radius, radius)
    return bound_points(pairs)


def _extract_image(file: JsonFile) -> Path | None:
    """Write the image that `file` embeds, if any, to the cache."""
    encoded = file.content.get("imageData")
    if not isinstance(encoded, str) or not encoded:
        return None
    try:
        content = base64.b64decode(encoded)
    except (binascii.Error, ValueError):
        raise file.create_error(file.content, "'imageData' is not base64") from None
    directory = get_cache_directory("labelme") / hashlib.sha256(content).hexdigest()[:32]
    path = directory / file.path.with_suffix(".jpg").name
    if not path.exists():
        write_atomically(path, content)
    return path
