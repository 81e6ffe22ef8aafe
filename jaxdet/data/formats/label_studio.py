"""Label Studio's JSON and JSON-MIN: a list of tasks, with regions in percent of the image."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from jaxdet.data.dataset import Dataset, Repair
from jaxdet.data.formats.builder import DatasetBuilder
from jaxdet.data.formats.json_file import JsonFile, Record, is_record_list
from jaxdet.data.formats.shapes import Box, bound_ellipse, bound_points, bound_rotated_box
from jaxdet.data.pixel_labels import Object, SplitBuilder, parse_float
from jaxdet.io.image_io import SUFFIXES, read_upright_size

_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}(-|__)(?=[^/]+$)")


def is_label_studio(file: JsonFile) -> bool:
    if not file.content or not is_record_list(file.content):
        return False
    keys = file.content[0].keys()
    return bool({"annotation_id", "annotator"} & keys) or (
        "data" in keys and bool({"annotations", "completions", "id"} & keys)
    )


def read_label_studio(root: Path, files: Sequence[Path], exports: Sequence[JsonFile]) -> Dataset:
    """Read a Label Studio export, with the classes in alphabetical order.

    Predictions are ignored.
    """
    builder = DatasetBuilder(root, files)
    for file in exports:
        split_name = builder.get_split_name(file.path.with_suffix("") / "_")
        # JSON-MIN repeats a task for each of its annotations. The last one counts.
        tasks = {str(task.get("id", task.index)): task for task in file.content}
        for task in tasks.values():
            with builder.collect_errors(split_name) as split:
                regions = _list_regions(task, file, split)
                if regions is None:
                    kind = "tasks that nobody has annotated, left out"
                    split.repairs.append(Repair(kind, file.path, file.find_line(task)))
                    continue
                image_path = _find_image(task, file, builder, split_name)
                size = _read_size(regions, file) or read_upright_size(image_path)
                objects = _read_objects(regions, size, file, builder, split)
                split.add(image_path, objects, file.path, size, file.find_line(task))
    return builder.build_dataset()


def _find_image(task: Record, file: JsonFile, builder: DatasetBuilder, split_name: str) -> Path:
    """Resolve an image URL, which may have a `?d=` path or an upload's random prefix."""
    data = task["data"] if isinstance(task.get("data"), Record) else task
    urls = {key: unquote(value) for key, value in data.items() if isinstance(value, str)}
    paths = {key: "/" + url.rpartition("?d=")[2].partition("?")[0] for key, url in urls.items()}
    names = [x for key, x in paths.items() if key == "image" or Path(x).suffix.lower() in SUFFIXES]
    if len({Path(name).name for name in names}) != 1:
        raise file.create_error(task, f"a task must name one image, and this names {len(names)}")
    for name in (names[0], _UPLOAD_PREFIX.sub("", names[0])):
        if path := builder.images.find(name, file.path, split_name):
            return path
    message = f"the image '{Path(names[0]).name[:200]}' was not found"
    raise file.create_error(
        task, f"{message}; put the images in this file's directory, or below it"
    )


def _list_regions(task: Record, file: JsonFile, split: SplitBuilder) -> list[Record] | None:
    """Return the regions of the ground truth or else the newest annotation; None if it has none."""
    if "data" not in task:  # JSON-MIN
        if task.get("annotation_id", task.get("annotator")) in (None, ""):
            return None
        return [region for value in task.values() if is_record_list(value) for region in value]
    annotations = file.get_records(task, "annotations") or file.get_records(task, "completions")
    annotations = [x for x in annotations if not x.get("was_cancelled") and not x.get("skipped")]
    if not annotations:
        return None
    if len(annotations) > 1:
        kind = "tasks with several annotations, of which the ground truth or the newest counts"
        split.repairs.append(Repair(kind, file.path, file.find_line(task)))
    selected = max(
        reversed(annotations), key=lambda x: (bool(x.get("ground_truth")), str(x.get("updated_at")))
    )
    # A shape and its labels may be separate results with one id.
    results_by_id = defaultdict(list)
    for result in file.get_records(selected, "result"):
        if isinstance(result.get("value"), Record):
            results_by_id[str(result.get("id", result.index))].append(result)
    for first, *others in results_by_id.values():
        for result in (first, *others):
            first.update(result["value"])
    return [results[0] for results in results_by_id.values()]


def _read_size(regions: list[Record], file: JsonFile) -> tuple[float, float] | None:
    for region in regions:
        if region.get("original_width") and region.get("original_height"):
            try:
                width = parse_float(region["original_width"], "'original_width'")
                return width, parse_float(region["original_height"], "'original_height'")
            except ValueError as error:
                raise file.create_error(region, str(error)) from None
    return None


def _read_objects(
    regions: list[Record],
    size: tuple[float, float],
    file: JsonFile,
    builder: DatasetBuilder,
    split: SplitBuilder,
) -> list[Object]:
    objects = []
    for region in regions:
        line = file.find_line(region)
        try:
            box = _read_box(region, np.divide(size, 100))
        except ValueError as error:
            raise file.create_error(region, str(error)) from None
        if box is None:
            split.repairs.append(Repair("points, lines and tags, ignored", file.path, line))
            continue
        labels = next((region[key] for key in _LABEL_KEYS if region.get(key)), None)
        for label in labels if isinstance(labels, list) else [labels]:
            objects.append(Object(builder.get_class_id(label, file.path, line), box, line))
    return objects


def _read_box(region: Record, scale: np.ndarray) -> Box | None:
    """Read a box. `scale` is the pixels in one percent of the width and of the height."""

    def read_pair(first_key: str, second_key: str) -> list[float]:
        pair = [parse_float(region.get(key), f"'{key}'") for key in (first_key, second_key)]
        return (scale * pair).tolist()

    if "rle" in region or "sequence" in region:
        raise ValueError("brush masks and video tracks are not read; export as COCO or YOLO")
    degrees = parse_float(region.get("rotation") or 0, "'rotation'")
    if "points" in region:
        points = region["points"]
        if (
            not isinstance(points, list)
            or not points
            or not all(isinstance(x, list) and len(x) == 2 for x in points)
        ):
            raise ValueError("'points' must be a list of [x, y] pairs")
        return bound_points(
            [[parse_float(v, "each of 'points'") for v in pair] for pair in points] * scale
        )
    if "radiusX" in region:
        x, y, radius_x, radius_y = (*read_pair("x", "y"), *read_pair("radiusX", "radiusY"))
        return bound_ellipse(x, y, radius_x, radius_y, degrees)
    if "height" not in region:
        return None
    x, y, width, height = (*read_pair("x", "y"), *read_pair("width", "height"))
    return bound_rotated_box([x, y, x + width, y + height], degrees, pivot=(x, y))
