"""Reading users' text, and writing files that are never seen half written."""

import contextlib
import csv
import functools
import io
import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdet.core.errors import DirectoryInUseError, FileError

MAX_TEXT_BYTES = 64 << 20


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES, errors: str = "strict") -> str:
    """Read UTF-8 text.

    With `errors="replace"`, the caller must refuse U+FFFD in any value that it uses.
    """
    try:
        if path.stat().st_size > max_bytes:
            raise FileError(path, f"larger than the limit of {max_bytes >> 20} MB")
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(path, "not UTF-8 text; save it as UTF-8", line) from None
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None


def write_atomically(path: Path, content: bytes | str, *, durable: bool = True) -> None:
    """Replace `path` atomically, so that a crash or a full disk leaves the old file intact.

    A file that can be made again need not be `durable`, which waits for the disk.
    """
    write_together({path: content}, durable=durable)


def write_together(contents: Mapping[Path, bytes | str], *, durable: bool = True) -> None:
    """Write as `write_atomically` does, but replace no file until all have been written."""
    temporary_paths = {path: path.with_name(f".{uuid.uuid4().hex}.partial") for path in contents}
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary_paths[path].open("wb") as file:
                file.write(
                    content.encode(errors="backslashreplace")
                    if isinstance(content, str)
                    else content
                )
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(path)
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror}") from None
    finally:
        for temporary_path in temporary_paths.values():
            with contextlib.suppress(OSError):
                temporary_path.unlink()


def read_json(path: Path) -> Any:
    """Read a record that jaxdet wrote."""
    try:
        return json.loads(read_text(path, max_bytes=1 << 30))
    except json.JSONDecodeError as error:
        raise FileError(path, f"damaged: {error.msg}", error.lineno) from None


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=1) + "\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    write_atomically(path, format_csv(rows, columns))


def format_csv(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> str:
    """Format `columns`, or one for every key.

    Text that a spreadsheet would evaluate gets a leading '.
    """

    def format_cell(value: Any) -> Any:
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return f"'{value}"
        return f"{value:.6g}" if isinstance(value, float) else value

    text = io.StringIO()
    writer = csv.DictWriter(
        text, columns or list(dict.fromkeys(key for row in rows for key in row))
    )
    writer.writeheader()
    writer.writerows({key: format_cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def format_path(path: Path) -> str:
    """Return `path` as valid Unicode, with any bytes that are not UTF-8 escaped."""
    return os.fsencode(path).decode(errors="backslashreplace")


@contextlib.contextmanager
def lock_directory(
    directory: Path, in_use_message: str | None, lock_name: str = ".lock"
) -> Iterator[None]:
    """Create `directory` and make this process its only writer, until it exits or is killed.

    If another process holds the lock, this raises with `in_use_message` or, with None, waits.
    """
    import filelock  # slow to import

    lock = filelock.FileLock(
        directory / lock_name, blocking=in_use_message is None, thread_local=False
    )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise DirectoryInUseError(directory, str(in_use_message)) from None
    except OSError as error:
        raise FileError(directory, f"cannot be written: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def require_empty_directory(directory: Path, marker: Path | None = None) -> None:
    """Raise if `directory` has visible files, unless `marker` shows them to be this command's."""
    if not (marker and marker.exists()) and any(directory.glob("[!.]*")):
        owner = ", and holds no earlier output of this command" if marker else ""
        raise FileError(directory, f"is not empty{owner}; choose another --out")


def get_cache_directory(name: str) -> Path:
    """Return a cache subdirectory. It may hold users' images, so only its owner can read it."""
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return _create_private_directory(cache_home / "jaxdet") / name


@functools.cache
def _create_private_directory(directory: Path) -> Path:
    with contextlib.suppress(OSError):  # the first write reports the error
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o700)
    return directory


def walk_files(directory: Path, include_hidden_files: bool = False) -> Iterator[Path]:
    """Yield every file below `directory` in name order, except operating systems' metadata files.

    Links to directories are followed, each target once.
    """
    visited = set()
    for root, directories, files in os.walk(directory, followlinks=True, onerror=_raise_read_error):
        target = Path(root).resolve()
        if target in visited:
            directories.clear()
            continue
        visited.add(target)
        directories[:] = sorted(name for name in directories if not _is_system_file(name))
        skipped_prefix = "._" if include_hidden_files else "."
        yield from (Path(root, x) for x in sorted(files) if not x.startswith(skipped_prefix))


def _is_system_file(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _raise_read_error(error: OSError) -> None:
    raise FileError(Path(error.filename), f"cannot be read: {error.strerror}")
