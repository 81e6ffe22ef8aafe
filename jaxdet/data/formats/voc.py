"""The Pascal VOC format: an XML file for each image."""

import math
from collections.abc import Sequence
from pathlib import Path

from jaxdet.core.errors import FileError
from jaxdet.core.names import normalize_name
from jaxdet.data.dataset import Dataset, Repair
from jaxdet.data.formats.builder import DatasetBuilder
from jaxdet.data.formats.layout import get_split_name
from jaxdet.data.formats.paths import normalize_split_name, parse_written_path
from jaxdet.data.formats.shapes import bound_rotated_box
from jaxdet.data.pixel_labels import Object, SplitBuilder, parse_float
from jaxdet.io.files import read_text
from jaxdet.io.image_io import SUFFIXES
from jaxdet.io.xml_file import Element, read_xml

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED_KEYS = ("cx", "cy", "w", "h", "angle")


def read_voc(root: Path, files: Sequence[Path]) -> Dataset:
    """Read Pascal VOC from `files`, all those under `root`, with alphabetical class order."""
    builder = DatasetBuilder(root, files)
    lists = _SplitLists(root, files)
    for file in (file for file in files if file.suffix.lower() == ".xml"):
        with builder.collect_errors(lists.get_split_name(file)) as split:
            image = builder.images.find(file.stem, file, get_split_name(file.parts[:-1]))
            builder.annotated_images.update([image] if image else [])
            annotation = read_xml(file)
            if annotation.tag != "annotation":
                raise FileError(file, f"not Pascal VOC: it starts with <{annotation.tag}>", 1)
            objects = [_read_object(x, file, builder, split) for x in annotation.find_all("object")]
            if image := image or builder.images.find(annotation["filename"].text, file, None):
                builder.annotated_images.add(image)
                size = annotation["size"]
                width, height = (_read_float(size, key, file, "0") for key in ("width", "height"))
                split.add(image, objects, file, (width, height), size.line)
            else:
                split.repairs.append(Repair("label files with no image, ignored", file))
    builder.add_unannotated_images(lists.get_split_name)
    if unlisted := builder.splits.pop("", None):
        kind = "images in no list under ImageSets, ignored"
        builder.splits["train"].repairs += [Repair(kind, image) for image in unlisted.samples]
    return builder.build_dataset()


def _read_object(
    element: Element, file: Path, builder: DatasetBuilder, split: SplitBuilder
) -> Object:
    class_id = builder.get_class_id(element["name"].text, file, element.line)
    if element["difficult"].text.lower() in ("1", "true"):
        split.repairs.append(Repair("difficult objects, kept like others", file, element.line))
    if (rotated := element["robndbox"]).children:  # as roLabelImg writes it
        x, y, width, height, radians = (_read_float(rotated, key, file) for key in _ROTATED_KEYS)
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return Object(class_id, bound_rotated_box(corners, math.degrees(radians)), rotated.line)
    box = element["bndbox"]
    corners = [_read_float(box, corner, file) for corner in _CORNERS]
    for attribute in element["attributes"].find_all("attribute"):  # as CVAT writes them
        if attribute["name"].text == "rotation":
            corners = bound_rotated_box(corners, _read_float(attribute, "value", file, "0"))
    return Object(class_id, corners, box.line)


def _read_float(parent: Element, tag: str, file: Path, default: str = "") -> float:
    try:
        return parse_float(parent[tag].text or default, f"<{tag}> in <{parent.tag}>")
    except ValueError as error:
        raise FileError(file, str(error), parent[tag].line) from None


def _find_list_directory(file: Path) -> Path | None:
    """For a text file in `ImageSets` or `ImageSets/Main`, return the directory that holds that."""
    if file.suffix.lower() != ".txt":
        return None
    directory = file.parent.parent if file.parent.name.lower() == "main" else file.parent
    return directory.parent if normalize_name(directory.name) == "imagesets" else None


class _SplitLists:
    """Each image's split, from the lists in `ImageSets/Main` or else from directory names."""

    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self._root = root
        self._listed = dict[Path, dict[str, str]]()
        list_directories = {
            file: list_directory for file in files if (list_directory := _find_list_directory(file))
        }
        # Later ones win. Lists such as helmet_train.txt are each of one class.
        for stem in ("trainval", "train", "test", "val"):
            list_files = [x for x in list_directories if normalize_split_name(x.stem) == stem]
            for file in list_files:
                list_directory = list_directories[file]
                for line in read_text(file).split("\n"):
                    name = parse_written_path(line)
                    key = name.stem if name.suffix.lower() in {*SUFFIXES, ".xml"} else name.name
                    if key:
                        self._listed.setdefault(list_directory, {})[key] = str(
                            get_split_name([stem])
                        )

    def get_split_name(self, file: Path) -> str:
        """Return a file's split, or "" if the lists omit it."""
        for directory in file.parents:
            if directory in self._listed:
                return self._listed[directory].get(file.stem, "")
        return get_split_name(file.relative_to(self._root).parts[:-1]) or "train"
