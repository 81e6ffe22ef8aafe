"""A JSON Lines file whose records are appended, or replaced in one atomic step."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

Record = dict[str, Any]


class JsonLinesFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._staged: IO[bytes] | None = None

    def append_records(self, records: Iterable[Record]) -> None:
        with self.path.open("a+b") as file:
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.write(b"\n")  # after a line that a crash or a full disk truncated
            file.writelines(map(_encode_record, records))

    def stage_records(self, records: Iterable[Record]) -> None:
        """Stage `records` for `replace_records`, in an anonymous temporary file."""
        self._staged = self._staged or tempfile.TemporaryFile(dir=self.path.parent)  # noqa: SIM115
        self._staged.writelines(map(_encode_record, records))

    def replace_records(self, is_replaced: Callable[[Record], bool]) -> None:
        """Remove the records that satisfy `is_replaced`, and add the staged ones that do."""
        temporary_path = self.path.with_name(f".{self.path.name}.partial")
        with temporary_path.open("wb") as output:
            if self.path.exists():
                with self.path.open("rb") as file:
                    output.writelines(line for line, x in _parse_lines(file) if not is_replaced(x))
            if self._staged:
                self._staged.seek(0)
                output.writelines(line for line, x in _parse_lines(self._staged) if is_replaced(x))
            output.flush()
            os.fsync(output.fileno())
        temporary_path.replace(self.path)

    def close(self) -> None:
        if self._staged:
            self._staged.close()


def _encode_record(record: Record) -> bytes:
    return json.dumps(record).encode() + b"\n"


def _parse_lines(file: IO[bytes]) -> Iterator[tuple[bytes, Record]]:
    """Yield each line with its record. Truncated lines are skipped."""
    for line in file:
        with contextlib.suppress(ValueError):
            yield line.rstrip() + b"\n", json.loads(line)
