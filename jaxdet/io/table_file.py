"""A CSV file as a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from jaxdet.core.errors import FileError
from jaxdet.io.files import read_text

MAX_BYTES = 8 << 20
MAX_TITLE_LINES = 20
_SEPARATORS = ",;\t"  # a spreadsheet's depends on its language
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[=+@-])")  # as `write_csv` leaves a formula


@dataclass(frozen=True)
class Table:
    """A parsed CSV file.

    Attributes:
        columns: each heading as it was typed, by its letters and digits in lower case.
        rows: by line number, with cells under those keys. Blank rows are left out, as are repeats
            of
            the header or of a title above it.
    """

    path: Path
    columns: dict[str, str]
    rows: dict[int, dict[str, str]]


def read_table(path: Path, headings: Collection[str]) -> Table:
    """Read a table.

    Its header is the first line that has one of `headings`; a title may precede it.
    """
    text = read_text(path, MAX_BYTES)
    if "\0" in text:
        raise FileError(path, "not UTF-8 text; save it as CSV UTF-8", 1)
    lines = text.split("\n")
    for title_line_count, header in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in sorted(_SEPARATORS, key=lambda character: -header.count(character)):
            if any(_normalize_header(cell) in headings for cell in header.split(separator)):
                titles = {_normalize_header(line) for line in lines[:title_line_count]} - {""}
                return _parse_table(
                    path,
                    "\n" * title_line_count + "\n".join(lines[title_line_count:]),
                    separator,
                    titles,
                )
    raise FileError(path, f"needs a row of headings, one being '{min(headings, key=len)}'", 1)


def _parse_table(path: Path, text: str, separator: str, titles: set[str]) -> Table:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    lines = {}
    line = 1
    try:
        for cells in reader:
            if any(cleaned := [_clean_cell(cell) for cell in cells]):
                lines[line] = cleaned
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileError(path, f"not valid CSV, for its quotation marks: {error}", line) from None
    first = min(lines)
    header = lines.pop(first)
    keys = [_normalize_header(heading) for heading in header]
    if repeated := [key for index, key in enumerate(keys) if key and key in keys[:index]]:
        raise FileError(path, f"two columns are called '{repeated[0]}'", first)
    rows = {}
    for line, cells in lines.items():
        if (row_key := _normalize_header("".join(cells))) == "".join(keys) or row_key in titles:
            continue
        if any(cells[len(keys) :]):
            message = (
                f"more cells than headings; put quotation marks around one with a '{separator}'"
            )
            raise FileError(path, message, line)
        rows[line] = dict.fromkeys(keys, "") | dict(zip(keys, cells, strict=False))
    return Table(path, {k: heading for k, heading in zip(keys, header, strict=True) if k}, rows)


def _clean_cell(cell: str) -> str:
    words = unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", cell)).split()
    return _FORMULA_ESCAPE.sub("", " ".join(words))


def _normalize_header(heading: str) -> str:
    return "".join(re.findall(r"[^\W_]+", heading.casefold()))
