"""Listing the images of each split that a YOLO `data.yaml` locates."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from jaxdet.core.errors import FileError, format_bullets
from jaxdet.data.dataset import SPLITS, Repair
from jaxdet.data.formats.paths import (
    find_path,
    list_candidate_paths,
    normalize_split_name,
    parse_written_path,
)
from jaxdet.io.files import read_text
from jaxdet.io.image_io import SUFFIXES, find_images
from jaxdet.io.yaml_file import YamlFile, is_null


class AbsentSplitError(FileError):
    """The dataset has no part of a split."""


@dataclass
class Listing:
    """A split's images, and the directories that were searched recursively for them.

    `relocated` maps each directory that is not where it was written to its written path.
    """

    image_paths: list[Path]
    directories: list[Path]
    repairs: list[Repair]
    errors: list[FileError]
    relocated: dict[Path, str] = field(default_factory=dict)


def list_split_keys(description: YamlFile, split: str) -> list[str]:
    """List the keys of `description` that locate `split`."""
    declared_keys = [key for key, value in description.values.items() if not is_null(value)]
    keys = [key for key in declared_keys if normalize_split_name(key) == split]
    # CVAT calls the subset of a task that names none `default`.
    return keys or [key for key in declared_keys if key == "default" and split == "train"]


def list_split(description: YamlFile, split: str) -> Listing:
    if not (keys := list_split_keys(description, split)):
        raise AbsentSplitError(
            description.path, f"has no '{split}:' line to say where that split is"
        )
    key = keys[0]
    declared_value = description.values[key]
    for other in keys[1:]:
        if description.values[other] != declared_value:
            raise description.create_error(
                (other,), f"'{key}' and '{other}' differ; keep one of them"
            )
    listing = Listing([], [], [], [])
    bases = _list_base_directories(description)
    entries = declared_value if isinstance(declared_value, list) else [declared_value]
    for entry in entries:
        if not isinstance(entry, str) or not entry.strip():
            raise description.create_error((key,), f"'{key}' must be a path or a list of paths")
        written_path = parse_written_path(entry)
        resolved_path = find_path(written_path, bases)
        if resolved_path is None:
            candidate_paths = list_candidate_paths(written_path, bases)
            message = f"'{entry}' was not found. Tried:{format_bullets(candidate_paths, limit=30)}"
            error_class = FileError if len(entries) > 1 else AbsentSplitError
            raise error_class(description.path, message, description.lines[(key,)])
        literal_paths = [base / written_path for base in bases]
        if resolved_path != literal_paths[0]:
            listing.repairs.append(Repair("paths found elsewhere than written", resolved_path))
        if resolved_path.is_dir() and resolved_path not in literal_paths:
            listing.relocated[resolved_path] = entry
        if resolved_path.is_dir():
            listing.directories.append(resolved_path)
            listing.image_paths += find_images(resolved_path)
        elif resolved_path.suffix.lower() in SUFFIXES:
            listing.image_paths.append(resolved_path)
        else:
            _add_list_file(listing, resolved_path, bases)
    if not listing.image_paths and not listing.errors:
        raise AbsentSplitError(
            description.path, f"no images in {declared_value}", description.lines[(key,)]
        )
    listing.image_paths = list(dict.fromkeys(listing.image_paths))
    return listing


def check_relocations(description: YamlFile, split: str, listing: Listing) -> None:
    """Raise if a relocated directory contains another split, or lies within one."""
    for other in (name for name in SPLITS if name != split and listing.relocated):
        try:
            other_listing = list_split(description, other)
        except FileError:
            continue
        other_images = set(other_listing.image_paths)
        for directory, entry in listing.relocated.items():
            images = {path for path in listing.image_paths if path.is_relative_to(directory)}
            is_intended = other_listing.relocated.get(directory) == entry
            is_other_test_absent = other == "test" and other_listing.relocated
            overlaps = (
                images and other_images and (images <= other_images or other_images <= images)
            )
            if overlaps and not is_intended and not is_other_test_absent:
                key = list_split_keys(description, split)[0]
                message = (
                    f"'{entry}' was not found, and the only match, {directory}, holds the images "
                    f"of {other}. Write the path of this split's own directory"
                )
                error_class = AbsentSplitError if split == "test" else FileError
                raise error_class(description.path, message, description.lines[(key,)])


def list_background_directories(description: YamlFile) -> list[Path]:
    """Return the directories that `background` declares to have no objects."""
    declared_value = description.values.get("background")
    if is_null(declared_value):
        return []
    directories = []
    for entry in declared_value if isinstance(declared_value, list) else [declared_value]:
        path = isinstance(entry, str) and find_path(
            parse_written_path(entry), _list_base_directories(description)
        )
        if not path:
            raise description.create_error(
                ("background",), f"'background' must list directories, not '{entry}'"
            )
        directories.append(path)
    return directories


def _list_base_directories(description: YamlFile) -> list[Path]:
    """Return the directories that the splits' paths may be relative to."""
    parent_directory = description.path.absolute().parent
    root = description.values.get("path")
    if is_null(root):
        return [parent_directory]
    if not isinstance(root, str):
        raise description.create_error(("path",), "'path' must be one directory")
    declared_path = parse_written_path(root)
    candidates = [
        parent_directory / declared_path,
        parent_directory,
        parent_directory / declared_path.name,
        declared_path.absolute(),
    ]
    return list(dict.fromkeys(candidates))


def _add_list_file(listing: Listing, path: Path, bases: list[Path]) -> None:
    for line, entry in enumerate(read_text(path, errors="surrogateescape").split("\n"), start=1):
        if not entry.strip() or entry.startswith("# "):
            continue
        declared_path = parse_written_path(entry)
        resolved_path: Path | None = path.parent / declared_path
        if not os.path.exists(path.parent / declared_path):  # noqa: PTH110, never raises
            resolved_path = find_path(declared_path, [path.parent, *bases])
        if resolved_path is None:
            listing.errors.append(FileError(path, f"'{entry.strip()[:200]}' was not found", line))
        else:
            listing.image_paths.append(resolved_path)
