"""A JSON file whose objects can be traced to their lines."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxdet.core.errors import FileError
from jaxdet.io.files import read_text

MAX_BYTES = 2 << 30


class Record(dict[str, Any]):
    """A JSON object. `index` is its position in the file, in the order that objects close."""

    __slots__ = ("index",)
    index: int


class JsonFile:
    """A parsed JSON file, whose objects are `Record`s.

    `trim` may remove what is not needed from each object, as soon as it is parsed.
    """

    def __init__(self, path: Path, trim: Callable[[Record], None] | None = None) -> None:
        self.path = path
        self._lines: list[int] = []
        count = 0

        def create_record(pairs: list[tuple[str, Any]]) -> Record:
            nonlocal count
            record = Record(pairs)
            record.index = count
            count += 1
            if trim:
                trim(record)
            return record

        try:
            self.content = json.loads(read_text(path, MAX_BYTES), object_pairs_hook=create_record)
        except json.JSONDecodeError as error:
            raise FileError(path, f"not valid JSON: {error.msg}", error.lineno) from None
        except (RecursionError, ValueError):
            raise FileError(path, "nested too deeply, or has too long a number") from None

    def create_error(self, record: Record, message: str) -> FileError:
        return FileError(self.path, message, self.find_line(record))

    def find_line(self, record: Record) -> int:
        """Return a record's line. The parser reports none, so the first call scans the text."""
        self._lines = self._lines or list(self._scan_object_lines())
        return self._lines[min(record.index, len(self._lines) - 1)]

    def get_records(self, parent: Record, key: str) -> list[Record]:
        """Return the list of objects under `key`, which may be absent or null."""
        records = parent.get(key) or []
        if not is_record_list(records):
            raise self.create_error(parent, f"'{key}' must be a list of objects")
        return records

    def _scan_object_lines(self) -> Iterator[int]:
        text = read_text(self.path, MAX_BYTES)
        if "\n" not in text.strip():
            yield 1
            return
        line = 1
        opening_lines = []
        for match in re.finditer(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\n]', text):
            line += match[0] == "\n"
            if match[0] == "{":
                opening_lines.append(line)
            elif match[0] == "}":
                yield opening_lines.pop()


def is_record_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, Record) for item in value)
