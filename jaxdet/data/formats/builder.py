"""Assembling a dataset from formats whose annotations name their classes and give pixels."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jaxdet.core.errors import FileError
from jaxdet.data.dataset import MAX_CLASSES, Dataset, Repair
from jaxdet.data.formats.layout import ImageIndex, find_other_annotation, get_split_name
from jaxdet.data.pixel_labels import SplitBuilder, normalize_class_name


class DatasetBuilder:
    """Collects class names and splits while annotations are read.

    `files` are all those under `root`.
    """

    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self.root = root
        self.images = ImageIndex(files)
        self.splits = defaultdict[str, SplitBuilder](SplitBuilder)
        self.annotated_images: set[Path] = set()
        self._class_ids: dict[str, int] = {}

    def get_class_id(self, label: object, file: Path, line: int | None) -> int:
        if not isinstance(label, str | int) or not (name := normalize_class_name(label)):
            raise FileError(file, "this object has no class name", line)
        if "\N{REPLACEMENT CHARACTER}" in name:
            raise FileError(file, "this class name is not UTF-8 text; save the file as UTF-8", line)
        if name not in self._class_ids and len(self._class_ids) >= MAX_CLASSES:
            raise FileError(file, f"over the limit of {MAX_CLASSES:,} classes", line)
        return self._class_ids.setdefault(name, len(self._class_ids))

    def get_split_name(self, path: Path) -> str:
        """Return the split that the directories of `path` are named for; by default, train."""
        return get_split_name(path.relative_to(self.root).parts[:-1]) or "train"

    @contextlib.contextmanager
    def collect_errors(self, split_name: str) -> Iterator[SplitBuilder]:
        """Record a `FileError` as one of the split's, so that the other images are still read."""
        try:
            yield self.splits[split_name]
        except FileError as error:
            self.splits[split_name].errors.append(error)

    def add_unannotated_images(self, get_split_name: Callable[[Path], str]) -> None:
        """Add the images that are beside annotated ones as background. Others are ignored."""
        directories = {path.parent for path in self.annotated_images}
        for path in self.images.image_paths:
            if path in self.annotated_images:
                continue
            with self.collect_errors(get_split_name(path)) as split:
                if path.parent not in directories:
                    split.repairs.append(
                        Repair("images in a directory with no labels, ignored", path)
                    )
                    continue
                if error := find_other_annotation(path, [path.parent]):
                    raise error
                split.add(path, [], path)
                split.repairs.append(Repair("images with no label file, taken as background", path))

    def build_dataset(self, sort_classes: bool = True) -> Dataset:
        names = tuple(self._class_ids)
        splits = {name: builder.finish(name) for name, builder in self.splits.items()}
        dataset = Dataset(names, splits)
        return dataset.remap_classes(tuple(sorted(names)), {}) if sort_classes else dataset
