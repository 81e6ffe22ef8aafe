"""Recognizing the format of a dataset's file or directory, and calling its reader."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from jaxdet.core.errors import FileError
from jaxdet.core.names import normalize_name
from jaxdet.data.dataset import Dataset
from jaxdet.data.formats.archive import extract_archive
from jaxdet.data.formats.coco import find_coco, read_coco
from jaxdet.data.formats.coco_file import CocoFile, NotCocoError
from jaxdet.data.formats.cvat import read_cvat
from jaxdet.data.formats.json_file import JsonFile
from jaxdet.data.formats.label_studio import is_label_studio, read_label_studio
from jaxdet.data.formats.labelme import is_labelme, read_labelme
from jaxdet.data.formats.layout import ImageIndex, get_split_name
from jaxdet.data.formats.voc import read_voc
from jaxdet.data.formats.yolo.darknet import CLASS_LIST_NAMES, is_darknet_description
from jaxdet.data.formats.yolo.label_files import LabelFinder
from jaxdet.data.formats.yolo.reader import read_undescribed
from jaxdet.io.files import walk_files
from jaxdet.io.image_io import SUFFIXES
from jaxdet.io.yaml_file import read_yaml

YAML_SUFFIXES = (".yaml", ".yml")
_OTHER_ARCHIVE_SUFFIXES = (".7z", ".bz2", ".gz", ".rar", ".tar", ".tgz", ".xz")
_HEAD_SIZE = 4096
_REMEDY = (
    "Export it as YOLO, Darknet, Pascal VOC, COCO, CVAT XML, LabelMe or Label Studio JSON, with "
    "its images"
)


def locate_dataset(path: Path) -> Path:
    """Return the YOLO description that `path` stands for, or else its file or directory."""
    if not path.exists():
        raise FileError(path, "no such file or directory")
    if path.is_file() and path.suffix.lower() == ".zip":
        path = extract_archive(path)
    if not path.is_dir():
        return path
    if description := _find_description(path):
        return description
    children = sorted(child for child in path.glob("[!.]*") if child.name != "__MACOSX")
    directories = [child for child in children if child.is_dir()]
    if len(children) == 1 and (children[0].suffix.lower() == ".zip" or _is_wrapper(children[0])):
        return locate_dataset(children[0])
    nested = [description for child in directories if (description := _find_description(child))]
    if len(nested) > 1 and not _has_other_labels(path, nested):
        listing = ", ".join(str(description.relative_to(path)) for description in nested)
        raise FileError(path, f"holds several datasets; pass one of {listing}")
    return nested[0] if len(nested) == 1 and not _has_other_labels(path, nested) else path


def is_yolo_description(path: Path) -> bool:
    return (path.is_file() and path.suffix.lower() in YAML_SUFFIXES) or is_darknet_description(path)


def read_by_content(path: Path, keypoints: bool) -> Dataset:
    """Read a directory or an annotation file that has no YOLO description."""
    if path.is_dir():
        return _read_directory(path, keypoints)
    path = path.absolute()
    root = path.parents[1] if "annotation" in path.parent.name.lower() else path.parent
    suffix = path.suffix.lower()
    if suffix == ".xml" and _is_cvat(path):
        return read_cvat(root, list(walk_files(root)), [path])
    if suffix == ".json":
        with contextlib.suppress(NotCocoError):
            split_name = (
                get_split_name([path.stem]) or get_split_name([path.parent.name]) or "train"
            )
            return read_coco({split_name: CocoFile(path)}, list(walk_files(root)), keypoints)
        if is_label_studio(file := JsonFile(path)):
            return read_label_studio(root, list(walk_files(root)), [file])
        if not is_labelme(file):
            raise FileError(path, f"not COCO or Label Studio JSON. {_REMEDY}")
    if suffix in _OTHER_ARCHIVE_SUFFIXES:
        raise FileError(path, "only zip archives are read; extract it, and pass the directory")
    if suffix in (".json", ".xml", ".txt", *SUFFIXES) or path.name in CLASS_LIST_NAMES:
        raise FileError(path, "is one file of a dataset; pass the directory that holds all of them")
    raise FileError(path, f"not a format that jaxdet reads. {_REMEDY}")


def _read_directory(root: Path, keypoints: bool) -> Dataset:
    files = list(walk_files(root))
    json_paths = [file for file in files if file.suffix.lower() == ".json"]
    xml_paths = [file for file in files if file.suffix.lower() == ".xml"]
    labelme_paths = {
        path for path in json_paths if re.search(rb'"(shapes|imagePath)"', _read_head(path))
    }
    coco_candidates = [path for path in json_paths if path not in labelme_paths]
    if coco_files := find_coco(root, coco_candidates, keypoints):
        return read_coco(coco_files, files, keypoints)
    if cvat_paths := list(filter(_is_cvat, xml_paths)):
        return read_cvat(root, files, cvat_paths)
    class_lists = [file for file in files if file.name.lower() in CLASS_LIST_NAMES]
    has_only_xml_labels = xml_paths and not class_lists and not json_paths
    if has_only_xml_labels or any(b"<annotation" in _read_head(path) for path in xml_paths):
        return read_voc(root, files)
    if labelme_paths:
        return read_labelme(root, files)
    if class_lists:
        return read_undescribed(root, files, class_lists)
    if names_files := [file for file in files if file.suffix.lower() == ".names"]:
        return read_undescribed(root, files, names_files)
    if exports := list(filter(is_label_studio, map(JsonFile, json_paths))):
        return read_label_studio(root, files, exports)
    finder = LabelFinder()
    if any(map(finder.find_label_file, ImageIndex(files).image_paths)):
        return read_undescribed(root, files, [])
    if archives := [x for x in files if x.suffix.lower() in (".zip", *_OTHER_ARCHIVE_SUFFIXES)]:
        raise FileError(root, f"holds no labels; pass {archives[0].name}, or extract it first")
    raise FileError(root, f"holds no labels that jaxdet reads. {_REMEDY}")


def _find_description(directory: Path) -> Path | None:
    paths = sorted(filter(is_yolo_description, directory.glob("[!.]*")))
    yaml_paths = [path for path in paths if path.suffix.lower() in YAML_SUFFIXES]
    paths = (
        [path for path in yaml_paths if path.stem.lower() == "data"]
        or list(filter(_may_describe_dataset, yaml_paths))
        or [path for path in paths if path not in yaml_paths]
    )
    if len(paths) > 1:
        raise FileError(directory, f"pass one of {', '.join(path.name for path in paths)}")
    return paths[0] if paths else None


def _may_describe_dataset(path: Path) -> bool:
    """Return whether `path` may describe a dataset.

    One that does not parse may, so that its error is reported.
    """
    try:
        return bool(
            {"names", "train", "nc", "sources"} & set(map(normalize_name, read_yaml(path).values))
        )
    except FileError:
        return True


def _is_wrapper(path: Path) -> bool:
    """Return whether `path`, a directory's only entry, is a directory that names no split."""
    return (
        path.is_dir()
        and not path.is_symlink()
        and not re.fullmatch(r"(?i)(train|val|test)[a-z]*\d*", path.name)
    )


def _has_other_labels(root: Path, descriptions: Sequence[Path]) -> bool:
    """Return whether `root` has annotation files outside the directories of `descriptions`."""
    directories = {description.parent for description in descriptions}
    for path in walk_files(root):
        is_label = path.suffix.lower() in (".json", ".xml") or path.name in CLASS_LIST_NAMES
        if is_label and directories.isdisjoint(path.parents):
            return True
    return False


def _is_cvat(path: Path) -> bool:
    return re.search(rb"<annotations[\s>]", _read_head(path)) is not None


def _read_head(path: Path) -> bytes:
    """Return b"" for a file that cannot be read, which its reader then reports."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(_HEAD_SIZE)
    return b""
