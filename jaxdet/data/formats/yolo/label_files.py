"""Finding the YOLO label file of each image."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

from jaxdet.core.names import normalize_name
from jaxdet.data.formats.layout import IMAGE_DIRECTORY_NAMES
from jaxdet.data.formats.paths import list_subdirectories, resolve_name_variant
from jaxdet.data.formats.yolo.darknet import CLASS_LIST_NAMES

# In order of preference.
_LABEL_DIRECTORY_NAMES = ("labels", "label", "yololabels", "annotations", "annotation", "txt")


class LabelFinder:
    """Finds label files, ignoring the suffix's case and the name's Unicode normalization."""

    def __init__(self) -> None:
        self._label_directories: dict[Path, list[Path]] = {}
        self._label_files: dict[Path, dict[str, Path]] = {}

    def find_label_file(self, image_path: Path) -> Path | None:
        for directory in self.get_label_directories(image_path.parent):
            if directory not in self._label_files:
                paths = sorted(directory.glob("[!.]*.[tT][xX][tT]"))
                self._label_files[directory] = {_get_key(path): path for path in paths}
            if path := self._label_files[directory].get(_get_key(image_path)):
                return path
        return None

    def get_label_directories(self, image_directory: Path) -> list[Path]:
        """Return the existing directories that may hold labels for `image_directory`."""
        if image_directory not in self._label_directories:
            directories = dict.fromkeys(_list_label_directories(image_directory))
            self._label_directories[image_directory] = list(directories)
        return self._label_directories[image_directory]

    def list_seen_files(self) -> list[Path]:
        """Return the label files in the directories that have been searched."""
        paths = (path for files in self._label_files.values() for path in files.values())
        return [path for path in paths if path.name.lower() not in CLASS_LIST_NAMES]

    def list_class_lists(self, root: Path) -> list[Path]:
        """Return the class lists in the searched directories, and their parents up to `root`."""
        directories = {
            parent
            for directory in self._label_files
            for parent in (directory, *directory.parents)
            if parent == directory or parent.is_relative_to(root)
        }
        paths = (directory / name for directory in directories for name in CLASS_LIST_NAMES)
        return sorted(path for path in paths if path.is_file())


def _list_label_directories(image_directory: Path) -> Iterator[Path]:
    parts = image_directory.parts
    indices = [i for i, part in enumerate(parts) if normalize_name(part) in IMAGE_DIRECTORY_NAMES]
    if indices:
        parent = Path(*parts[: indices[-1]])
        for directory in _list_label_subdirectories(parent):
            if mirrored := resolve_name_variant(directory, parts[indices[-1] + 1 :]):
                yield mirrored
    yield image_directory
    yield from _list_label_subdirectories(image_directory)


def _list_label_subdirectories(parent: Path) -> Iterator[Path]:
    subdirectories = list_subdirectories(parent)
    for name in _LABEL_DIRECTORY_NAMES:
        yield from (path for path in subdirectories if normalize_name(path.name) == name)


def _get_key(path: Path) -> str:
    return unicodedata.normalize("NFC", path.stem)
