"""Expanding the sources that a user names into images, videos and cameras."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError, format_bullets
from jaxdet.io import image_io
from jaxdet.io.files import walk_files
from jaxdet.io.video.camera import Camera
from jaxdet.io.video.media import VIDEO_SUFFIXES, probe_media


@dataclass(frozen=True)
class Source:
    """An image file, a video file or a camera.

    `output_name` is the preferred path of its drawn file, relative to the output directory.
    """

    origin: Path | Camera
    is_video: bool
    output_name: Path
    declared_seconds: float | None = None

    @property
    def path(self) -> Path:
        assert isinstance(self.origin, Path)
        return self.origin


@dataclass
class SourceList:
    """The result of `find_sources`.

    `skipped_paths` are the files in directories that could be media but cannot be read.
    """

    sources: list[Source] = field(default_factory=list)
    skipped_paths: list[Path] = field(default_factory=list)


def create_camera_source(camera: Camera) -> Source:
    return Source(camera, True, Path(f"{Camera.file_name(str(camera))}.mp4"))


def find_sources(paths: Sequence[Path], output_directory: Path | None) -> SourceList:
    """List each file once, however its path is written. `output_directory` is not searched."""
    result = SourceList()
    seen_files = set()
    for root in paths:
        if not root.exists():
            raise FileError(root, "no such image, video or directory")
        is_directory = root.is_dir()
        has_media = False
        for path in _list_directory(root, output_directory) if is_directory else [root]:
            is_hidden = is_directory and path.name.startswith(".")
            if is_hidden and path.suffix.lower() not in image_io.SUFFIXES | VIDEO_SUFFIXES:
                continue
            kind, declared_seconds = probe_media(path)
            if is_directory and (is_hidden or kind in ("text", "unknown")):
                result.skipped_paths += [path] * (kind != "text")
                continue
            has_media = True
            if (file_id := get_file_id(path)) not in seen_files:
                seen_files.add(file_id)
                name = path.relative_to(root) if is_directory else Path(path.name)
                name = name.with_suffix(".mp4" if kind == "video" else ".jpg")
                result.sources.append(Source(path, kind == "video", name, declared_seconds))
        if not has_media:
            raise FileError(
                root, f"holds no images or videos{format_bullets(result.skipped_paths)}"
            )
    if result.skipped_paths:
        listing = f"{len(result.skipped_paths):,}{format_bullets(result.skipped_paths)}"
        logger.warning(f"Skipped as hidden, or neither image nor video: {listing}")
    return result


def get_file_id(path: Path) -> tuple[int, int] | Path:
    """Return a value that is equal for every path, link and letter case of one file."""
    status = path.stat() if path.exists() else None
    return (status.st_dev, status.st_ino) if status and status.st_ino else path.resolve()


class OutputNames:
    """Allocates names of drawn files that differ even on a case-insensitive file system."""

    def __init__(self, reserved_names: Iterator[str]) -> None:
        self._used_names = {name.casefold() for name in reserved_names}
        self._last_suffixes: dict[str, int] = {}

    def allocate_name(self, preferred: Path, is_available: Callable[[Path], bool]) -> Path:
        """Return `preferred`, or else the first free name of the form `STEM-2.SUFFIX`."""
        name = preferred
        key = os.fspath(preferred).casefold()
        while os.fspath(name).casefold() in self._used_names or not is_available(name):
            self._last_suffixes[key] = self._last_suffixes.get(key, 1) + 1
            name = preferred.with_stem(f"{preferred.stem}-{self._last_suffixes[key]}")
        self._used_names.add(os.fspath(name).casefold())
        return name


def _list_directory(root: Path, output_directory: Path | None) -> Iterator[Path]:
    paths = walk_files(root, include_hidden_files=True)
    if output_directory is None or root.resolve() not in output_directory.resolve().parents:
        return paths
    excluded = root / output_directory.resolve().relative_to(root.resolve())
    return (path for path in paths if excluded not in path.parents)
