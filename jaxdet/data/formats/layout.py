"""Telling from a dataset's paths which split a file is of, and which image is meant."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from jaxdet.core.errors import FileError
from jaxdet.core.names import normalize_name
from jaxdet.data.formats.paths import parse_written_path
from jaxdet.io.image_io import SUFFIXES

_WORDS = {"train": "train", "training": "train", "trainval": "train", "test": "test"}
_WORDS |= {"testing": "test", "val": "val", "valid": "val", "validation": "val"}
IMAGE_DIRECTORY_NAMES = ("images", "image", "jpegimages", "imgs", "img")
_MASKS = ("SegmentationClass", "SegmentationObject")


def get_split_name(parts: Iterable[str]) -> str | None:
    """Return the split named by the last of a path's `parts` that names one, as `val2017` does."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", "/".join(parts)).lower())
    words = [word.removesuffix("set") for word in words]
    return next((_WORDS[word] for word in reversed(words) if word in _WORDS), None)


def find_other_annotation(image_path: Path, directories: Iterable[Path]) -> FileError | None:
    """Return an error if an image that seems to be background is labelled in another format."""
    for directory, suffix in itertools.product(directories, (".xml", ".json", ".txt")):
        path = directory / f"{image_path.stem}{suffix}"
        if path.is_file() and path.stat().st_size:
            message = "is in another format than the other label files; convert it, or remove it"
            return FileError(path, f"{message} if {image_path.name} is background")
    return None


class ImageIndex:
    """The images among `files`, by their names without a suffix, in any case or Unicode form."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.image_paths = [
            file
            for file in files
            if file.suffix.lower() in SUFFIXES and file.parent.name not in _MASKS
        ]
        self._by_stem = defaultdict(list)
        for image in self.image_paths:
            self._by_stem[_normalize_path(image.stem)].append(image)

    def find(self, path_text: str, annotation: Path, split: str | None) -> Path | None:
        """Return the image of this name that best matches its path, the split and the directory."""
        path = parse_written_path(path_text)
        stem = path.stem if path.suffix.lower() in SUFFIXES else path.name
        # Tools replace the spaces in an uploaded file's name.
        candidates = self._by_stem.get(_normalize_path(stem)) or self._by_stem.get(
            _normalize_path(stem.replace("_", " ")), []
        )
        if len(candidates) < 2:
            return candidates[0] if candidates else None

        def score_match(image: Path) -> tuple[int, ...]:
            suffix_length = _count_shared_parts(image.parts[::-1], path.parts[::-1])
            shared_part_count = _count_shared_parts(image.parts, annotation.parts)
            same_split = get_split_name(image.parts[shared_part_count:-1]) in (split, None)
            directories = set(image.parts[:-1]) & set(annotation.parts[:-1])
            is_in_image_directory = normalize_name(image.parent.name) in IMAGE_DIRECTORY_NAMES
            return (
                suffix_length,
                same_split,
                shared_part_count,
                len(directories),
                image.stem == stem,
                is_in_image_directory,
            )

        best, second, *_ = sorted(candidates, key=score_match, reverse=True)
        if score_match(best) == score_match(second):
            raise FileError(annotation, f"'{path_text}' could be {best} or {second}; rename one")
        return best


def _count_shared_parts(first: Iterable[str], second: Iterable[str]) -> int:
    """Count the leading parts that two paths have in common."""
    pairs = zip(first, second, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _normalize_path(stem: str) -> str:
    return unicodedata.normalize("NFC", stem).casefold()
