"""The monitor directory's layout, permissions, lock and retention."""

import contextlib
import hashlib
import math
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxdet.core.errors import FileError
from jaxdet.io.files import lock_directory, require_empty_directory
from jaxdet.monitoring.site_config import RetentionConfig

# A live log is rotated at this fraction of the limits, so that little is deleted at a time.
LOG_ROTATION_DIVISOR = 10


class MonitorDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "monitor.sqlite"
        self.report = path / "report.html"
        self.workers = path / "workers.jsonl"
        self.tracks = path / "tracks.jsonl"
        self.events = path / "events.csv"
        self.snapshots = path / "snapshots"
        self.drawn = path / "drawn"
        self.earlier = path / "earlier"
        self.frames = path / "frames"
        self.clips = path / "clips"
        self.reviewed = path / "reviewed"
        self.previews = path / "previews"

    def require_database(self) -> None:
        if not self.database.is_file():
            raise FileError(self.path, "has no monitor.sqlite; pass the --out of `jaxdet monitor`")

    def get_preview_path(self, camera: str) -> Path:
        return self.previews / f"{hashlib.sha256(camera.encode()).hexdigest()[:16]}.jpg"

    def find_frame(self, name: str) -> Path | None:
        paths = (self.resolve_file(directory / name) for directory in (self.reviewed, self.frames))
        return next(filter(None, paths), None)

    def resolve_file(self, path: Path) -> Path | None:
        """Return `path` if it is a file inside this directory, with links followed."""
        resolved = path.resolve()
        return (
            resolved
            if resolved.is_relative_to(self.path.resolve()) and resolved.is_file()
            else None
        )

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Make this process the only writer. Meanwhile, only its user can read what it writes."""
        require_empty_directory(self.path, self.database)
        mask = os.umask(0o077)
        try:
            with lock_directory(self.path, "in use by another monitor"):
                self.path.chmod(0o700)
                yield
        finally:
            os.umask(mask)

    def apply_retention(self, keep: RetentionConfig, log_start: float) -> float:
        """Delete the oldest footage and records past the limits. Return when the logs began."""
        now = time.time()
        seconds = keep.days * 86400
        size = keep.megabytes * 1e6
        logs = [log for log in (self.workers, self.tracks) if log.exists()]
        used_bytes = sum(log.stat().st_size for log in logs)
        if (
            used_bytes > size / LOG_ROTATION_DIVISOR
            or now - log_start > seconds / LOG_ROTATION_DIVISOR
        ):
            self.earlier.mkdir(exist_ok=True)
            for log in logs:
                log.rename(self.earlier / f"{log.stem}-{now:.3f}.jsonl")
            used_bytes = 0
            log_start = now
        _delete_oldest_files((self.snapshots, self.drawn, self.earlier), size - used_bytes, seconds)
        return log_start

    def limit_unreviewed_frames(self, keep: RetentionConfig) -> list[str]:
        """Delete the oldest frames and clips past the limits, and return their names."""
        limits = keep.review_megabytes * 1e6, keep.days * 86400
        return _delete_oldest_files((self.frames, self.clips, self.previews), *limits)

    def limit_reviewed_frames(self, keep: RetentionConfig) -> None:
        _delete_oldest_files([self.reviewed], keep.review_megabytes * 1e6, math.inf)


def _delete_oldest_files(directories: Iterable[Path], size: float, seconds: float) -> list[str]:
    """Keep the newest files up to a total of `size` bytes and an age of `seconds`."""
    now = time.time()
    deleted_names = []
    files = [(file.stat(), file) for directory in directories for file in directory.glob("[!.]*.*")]
    for status, file in sorted(files, key=lambda pair: -pair[0].st_mtime):
        size -= status.st_size
        if size < 0 or now - status.st_mtime > seconds:
            file.unlink(missing_ok=True)
            deleted_names.append(file.name)
    return deleted_names
