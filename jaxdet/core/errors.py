"""The one exception that means "the input was wrong", as opposed to "jaxdet has a bug"."""

from collections.abc import Iterable
from pathlib import Path


class JaxdetError(Exception):
    """An error that the user can mend. The command line prints it and exits with status 2."""


class FileError(JaxdetError):
    """An error in one file, and in one line of it where that is known."""

    def __init__(self, file: Path, message: str, line: int | None = None) -> None:
        super().__init__(file, message, line)
        self.file = file
        self.message = message
        self.line = line

    def __str__(self) -> str:
        location = f"{self.file}, line {self.line}" if self.line else self.file
        return f"{location}: {self.message}"


class DirectoryInUseError(FileError):
    """Another process holds the directory's lock."""


def format_bullets(items: Iterable[object], limit: int = 10) -> str:
    """Return the first `limit` items, each on an indented line, then a count of the rest."""
    lines = [str(item) for item in items]
    if len(lines) > limit:
        lines[limit:] = [f"and {len(lines) - limit:,} more"]
    return "".join(f"\n  {line}" for line in lines)
