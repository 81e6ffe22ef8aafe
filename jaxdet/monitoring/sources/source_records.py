"""Identifying monitored files across runs, so that each replaces only its own results."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from jaxdet.core.errors import FileError
from jaxdet.inference.sources import OutputNames, Source, get_file_id
from jaxdet.io.files import format_path
from jaxdet.io.image_io import read_image
from jaxdet.io.video.video_file import read_video

_SAMPLE_SIZE = 1 << 20


@dataclass
class SourceRecord:
    """A row of the `sources` table, in column order.

    Attributes:
        camera: the name that its events carry: its camera's, or else a unique form of its path.
        file: its path for display.
        path: its resolved path. None for results from before format 3, which lack `size` too.
        fingerprint: of its first `size` bytes.
        drawn: the path of its drawn file, relative to `drawn/`.
        start: the time of its first frame, in seconds since 1970.
        processed_seconds: the time in the file of the last frame that was analysed.
    """

    id: int
    camera: str
    file: str
    path: bytes | None
    size: int | None
    fingerprint: str | None
    drawn: bytes | None
    start: float
    status: Literal["pending", "interrupted", "unreadable", "complete"] = "pending"
    processed_seconds: float = 0.0
    declared_seconds: float | None = None


def compute_fingerprint(path: Path, size: int) -> str | None:
    """Hash a megabyte at the start, middle and end of the first `size` bytes; None on failure."""
    digest = hashlib.sha256(str(size).encode())
    offsets = {0, max(size // 2 - _SAMPLE_SIZE // 2, 0), max(size - _SAMPLE_SIZE, 0)}
    try:
        with path.open("rb") as file:
            for offset in sorted(offsets):
                file.seek(offset)
                digest.update(file.read(min(_SAMPLE_SIZE, size - offset)))
    except OSError:
        return None
    return digest.hexdigest()


class SourceMatcher:
    """Gives each file a record, with the ID of a stored one if it is the same recording."""

    def __init__(
        self, stored: Mapping[int, SourceRecord], site_cameras: Collection[str], drawn: Path
    ) -> None:
        self._drawn_directory = drawn
        self._last_id = max(stored, default=0)
        self._matched_ids: set[int] = set()
        self._site_cameras = site_cameras
        self._names = {*site_cameras, *(record.camera for record in stored.values())}
        self._output_names = OutputNames(os.fsdecode(x.drawn) for x in stored.values() if x.drawn)
        self._records_by_key = defaultdict[object, list[SourceRecord]](list)
        for record in stored.values():
            for key in (record.path, record.fingerprint) if record.path else (record.camera,):
                self._records_by_key[key].append(record)

    def create_record(
        self, source: Source, camera: str | None, start: float | None
    ) -> SourceRecord:
        """Create a file's record.

        `start` is its first frame's time; by default, its modification time.
        """
        path = source.path
        status = path.stat() if path.exists() else path.lstat()
        record = SourceRecord(
            id=0,
            camera=camera or format_path(path),
            file=format_path(path),
            path=os.fsencode(path.resolve()),
            size=status.st_size,
            fingerprint=compute_fingerprint(path, status.st_size),
            drawn=None,
            start=status.st_mtime if start is None else start,
            declared_seconds=source.declared_seconds,
        )
        if earlier := self._find_earlier_record(record, source):
            self._matched_ids.add(earlier.id)
            keeps_name = camera is None and earlier.camera not in self._site_cameras
            name = earlier.camera if keeps_name else camera or self._allocate_name(record.file)
            record = replace(record, id=earlier.id, camera=name, drawn=earlier.drawn)
        else:
            self._last_id += 1
            record = replace(
                record, id=self._last_id, camera=camera or self._allocate_name(record.file)
            )
        suffix = os.fsencode(source.output_name.suffix)
        if record.drawn is None or not record.drawn.endswith(suffix):
            name_path = self._output_names.allocate_name(source.output_name, self._is_absent)
            record.drawn = os.fsencode(name_path)
        return record

    def _find_earlier_record(self, record: SourceRecord, source: Source) -> SourceRecord | None:
        keys = (record.path, record.fingerprint, record.file, record.camera)
        candidates = (earlier for key in keys if key for earlier in self._records_by_key[key])
        unmatched = (earlier for earlier in candidates if earlier.id not in self._matched_ids)
        for earlier in unmatched:
            if _is_same_recording(earlier, record, source.path):
                return earlier
        # A file that has become unreadable is not a new recording. It will replace nothing.
        same_path = self._records_by_key[record.path] or self._records_by_key[record.file]
        return same_path[-1] if same_path and not _is_readable(source) else None

    def _allocate_name(self, preferred: str) -> str:
        name = preferred
        duplicate_index = 1
        while name in self._names:
            duplicate_index += 1
            name = f"{preferred} ({duplicate_index})"
        self._names.add(name)
        return name

    def _is_absent(self, name: Path) -> bool:
        return not (self._drawn_directory / name).exists()


def _is_readable(source: Source) -> bool:
    try:
        if source.is_video:
            next(read_video(source.path))
        else:
            read_image(source.path)
    except FileError:
        return False
    return True


def _is_same_recording(earlier: SourceRecord, record: SourceRecord, path: Path) -> bool:
    if earlier.path is None or earlier.size is None:  # only its name and start time were stored
        return int(earlier.start) == int(record.start)
    if earlier.path != record.path:
        earlier_path = Path(os.fsdecode(earlier.path))
        is_moved_or_linked = not earlier_path.exists() or get_file_id(earlier_path) == get_file_id(
            path
        )
        return is_moved_or_linked and earlier.fingerprint == record.fingerprint
    if earlier.status != "complete" and not earlier.processed_seconds:
        return True  # it has no results to lose
    if earlier.size < (record.size or 0):  # a recorder may have appended to it
        return earlier.fingerprint == compute_fingerprint(path, earlier.size)
    return earlier.fingerprint == record.fingerprint
