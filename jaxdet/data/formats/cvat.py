"""CVAT's XML, for images and for video: one file for a task, a job or a project."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxdet.core.errors import FileError
from jaxdet.data.dataset import Dataset, Repair
from jaxdet.data.formats.builder import DatasetBuilder
from jaxdet.data.formats.layout import get_split_name
from jaxdet.data.formats.shapes import Box, bound_ellipse, bound_points, bound_rotated_box
from jaxdet.data.pixel_labels import Object, SplitBuilder, parse_float
from jaxdet.io.xml_file import Element, read_xml

MAX_BYTES = 1 << 30
_TYPES_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton")


class _Image(NamedTuple):
    """One image, or one frame of a video, in an export.

    `shapes` are elements that each have a `label` attribute.
    """

    name: str
    subset: str
    size: tuple[float, float]
    shapes: list[Element]
    line: int


def read_cvat(root: Path, files: Sequence[Path], annotation_paths: Sequence[Path]) -> Dataset:
    """Read CVAT's XML, with the classes in the order that the files declare them."""
    builder = DatasetBuilder(root, files)
    for path in annotation_paths:
        document = read_xml(path, MAX_BYTES)
        for scope in document["meta"].children:
            for label in scope["labels"].find_all("label"):
                if not label["parent"].text and label["type"].text not in _TYPES_WITHOUT_AREA:
                    builder.get_class_id(label["name"].text, path, label.line)
        for image in (*_list_images(document, path), *_list_frames(document, path, builder)):
            split_name = get_split_name([image.subset]) or builder.get_split_name(path)
            with builder.collect_errors(split_name) as split:
                image_path = builder.images.find(f"{image.subset}/{image.name}", path, split_name)
                if image_path is None:
                    message = f"the image '{image.name[:200]}' was not found"
                    raise FileError(path, f"{message}; export with 'Save images' on", image.line)
                objects = list(_read_objects(image.shapes, path, builder, split))
                split.add(image_path, objects, path, image.size, image.line)
    return builder.build_dataset(sort_classes=False)


def _list_images(document: Element, path: Path) -> Iterator[_Image]:
    for element in document.find_all("image"):
        width, height = (_read_number(element, key, path, "0") for key in ("width", "height"))
        name = element.attributes.get("name", "")
        subset = element.attributes.get("subset", "")
        yield _Image(name, subset, (width, height), element.children, element.line)


def _list_frames(document: Element, path: Path, builder: DatasetBuilder) -> Iterator[_Image]:
    """List a video export's frames.

    It has every frame of each track, interpolated ones included.
    """
    tracks = document.find_all("track")
    if len({track.attributes.get("task_id") for track in tracks}) > 1:
        raise FileError(path, "holds several videos; export each task, or 'CVAT for images'")
    shapes_by_frame = defaultdict(list)
    for track in tracks:
        for shape in track.children:
            if shape.attributes.get("outside") != "1":
                shape.attributes["label"] = track.attributes.get("label", "")
                shapes_by_frame[int(_read_number(shape, "frame", path))].append(shape)
    subset = tracks[0].attributes.get("subset", "") if tracks else ""
    scopes = [document["meta"], *document["meta"].children]
    size = max((scope["original_size"] for scope in scopes), key=lambda x: len(x.children))
    width, height = (
        float(x) if (x := size[key].text).isdecimal() else 0 for key in ("width", "height")
    )
    exported_names = {
        image.stem
        for image in builder.images.image_paths
        if tracks and image.stem.startswith("frame_") and image.is_relative_to(path.parent)
    }
    shapes_by_name = {f"frame_{frame:06}": shapes for frame, shapes in shapes_by_frame.items()}
    for name in sorted(exported_names | shapes_by_name.keys()):
        shapes = shapes_by_name.get(name, [])
        yield _Image(name, subset, (width, height), shapes, shapes[0].line if shapes else 1)


def _read_objects(
    shapes: list[Element], path: Path, builder: DatasetBuilder, split: SplitBuilder
) -> Iterator[Object]:
    for shape in shapes:
        if box := _read_box(shape, path):
            class_id = builder.get_class_id(shape.attributes.get("label"), path, shape.line)
            yield Object(class_id, box, shape.line)
        else:
            split.repairs.append(Repair("points, lines and tags, ignored", path, shape.line))


def _read_box(shape: Element, path: Path) -> Box | None:
    def read_numbers(*keys: str) -> list[float]:
        return [_read_number(shape, key, path) for key in keys]

    degrees = _read_number(shape, "rotation", path, "0")
    if shape.tag == "box":
        return bound_rotated_box(read_numbers("xtl", "ytl", "xbr", "ybr"), degrees)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = read_numbers("cx", "cy", "rx", "ry")
        return bound_ellipse(x, y, radius_x, radius_y, degrees)
    if shape.tag == "mask":
        left, top, width, height = read_numbers("left", "top", "width", "height")
        return [left, top, left + width, top + height]
    if shape.tag == "cuboid":
        corners = [f"{corner}{face}" for corner in ("tl", "bl", "tr", "br") for face in "12"]
        return bound_points([read_numbers(f"x{corner}", f"y{corner}") for corner in corners])
    if shape.tag != "polygon":
        return None
    try:
        pairs = (pair.partition(",")[::2] for pair in shape.attributes.get("points", "").split(";"))
        return bound_points(
            [[parse_float(value, "each of 'points'") for value in pair] for pair in pairs]
        )
    except ValueError as error:
        raise FileError(path, str(error), shape.line) from None


def _read_number(element: Element, key: str, path: Path, default: str = "") -> float:
    try:
        return parse_float(element.attributes.get(key) or default, f"'{key}' in <{element.tag}>")
    except ValueError as error:
        raise FileError(path, str(error), element.line) from None
