"""`steps.csv`, which has a row for each update."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxdet.core.errors import FileError
from jaxdet.io.files import format_csv, write_atomically


def truncate_step_log(path: Path, last_step: int) -> None:
    """Remove the rows after `last_step`, which a resumed run repeats, and any partial row."""
    if path.exists():
        header, *rows = path.read_bytes().splitlines(keepends=True) or [b""]
        rows = [x for x in rows if x.endswith(b"\n") and int(x.partition(b",")[0]) <= last_step]
        write_atomically(path, b"".join([header, *rows]) if rows else b"", durable=False)


def append_step_log(path: Path, rows: Sequence[Mapping[str, float]]) -> None:
    text = format_csv(rows)
    try:
        with path.open("a", encoding="utf-8", newline="") as file:
            file.write(text.partition("\n")[2] if file.tell() else text)
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror}") from None
