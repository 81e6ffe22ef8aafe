"""A monitor's directory, as the application reads and changes it."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError
from jaxdet.io.files import write_atomically
from jaxdet.monitoring.cases.records import Label
from jaxdet.monitoring.reporting.report import write_reports
from jaxdet.monitoring.site_config import RetentionConfig
from jaxdet.monitoring.storage.database import MonitorDatabase
from jaxdet.monitoring.storage.directory import MonitorDirectory

REPORT_DELAY_SECONDS = 1.0  # reviews come in bursts, and a large report is slow to write


class ReviewStore:
    def __init__(self, path: Path) -> None:
        self.directory = MonitorDirectory(path)
        self.directory.require_database()
        self._report_lock = threading.Lock()
        self._review_lock = threading.Lock()
        self._timer: threading.Timer | None = None
        with self.open_database():  # migrates it before any request
            pass

    @contextlib.contextmanager
    def open_database(self) -> Iterator[MonitorDatabase]:
        with contextlib.closing(MonitorDatabase(self.directory.database)) as database:
            yield database

    def save_review(self, case_id: str, label: Label | None, reason: str = "") -> bool:
        """Store a review, or with no `label` delete it. Return False if the ID is unknown."""
        with self._review_lock, self.open_database() as database:
            case = next(database.read_cases("WHERE id = ?", case_id), None)
            is_event = any(database.read_events("WHERE id = ? AND kind = 'violation'", case_id))
            if not case and not is_event:
                return False
            if case and (frame := self.directory.find_frame(case.frame)):
                copy = self.directory.reviewed / frame.name
                if label and not copy.exists():
                    write_atomically(copy, frame.read_bytes())
            database.write_review(case_id, label, reason)
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(REPORT_DELAY_SECONDS, self._update_files)
            self._timer.start()
        return True

    def close(self) -> None:
        """Wait until the report reflects every review."""
        if self._timer:
            self._timer.join()

    def _update_files(self) -> None:
        try:
            with self._report_lock, self.open_database() as database:
                site = database.read_metadata().get("site", {})
                write_reports(database, self.directory, list(site.get("require", ())))
                with self._review_lock:
                    self._remove_withdrawn_frames(database)
                self.directory.limit_reviewed_frames(RetentionConfig(**site.get("keep", {})))
        except (FileError, OSError, sqlite3.Error) as error:
            logger.warning(f"The reviews are stored, but report.html was not updated: {error}")

    def _remove_withdrawn_frames(self, database: MonitorDatabase) -> None:
        """Return the frames of undone reviews to `frames/`, where they expire like the others."""
        query = "SELECT frame FROM reviews CROSS JOIN cases USING (id)"
        reviewed_names = {name for (name,) in database.query_rows(query)}
        for path in self.directory.reviewed.glob("*.jpg"):
            if path.name not in reviewed_names:
                self.directory.frames.mkdir(exist_ok=True)
                path.replace(self.directory.frames / path.name)
