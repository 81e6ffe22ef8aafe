"""The register: which code is whose."""

import difflib
import functools
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError, format_bullets
from jaxdet.io.files import write_csv
from jaxdet.io.table_file import Table, read_table
from jaxdet.symbols.artwork import SYMBOLS, Code, format_code
from jaxdet.symbols.registry.codes import Codes, find_similar_codes, list_confusable_codes

LENGTHS = (3, 4)
MAX_WORKERS = 10_000
LEFT = "left"

# Column keys, as `Table` normalizes them.
_WORKER_TERMS = ("worker", "employee", "staff")
_NAMES = (
    "name",
    "fullname",
    *(f"{term}name" for term in _WORKER_TERMS),
    *_WORKER_TERMS[:2],
    "names",
    "displayname",
)
_FIRST = ("firstname", "givenname", "forename", "first")
_LAST = ("lastname", "familyname", "surname", "last")
_ID_OWNERS = (*_WORKER_TERMS, "badge", "emp", "personnel", "payroll")
_IDS = ("id", "badge", *(w + n for w in _ID_OWNERS for n in ("id", "number", "no", "num")))
_STATUSES = ("status", "employmentstatus", *(f"{term}status" for term in _WORKER_TERMS))

_ACTIVE_STATUSES = {"", "active", "current", "employed", "present", "on leave", "yes"}
_LEFT_STATUSES = {
    LEFT, "leaver", "inactive", "former", "terminated", "resigned", "retired", "dismissed", "ended",
}  # fmt: skip
_TOTAL = re.compile(
    r"(?i)((grand |sub-? ?)?totals?|sum|(head ?)?count)( (of )?(workers|employees|staff|people))?"
    r"[\s:=(]*\d*\)?( (workers|employees|staff|people))?|\d+ (workers|employees|staff|people)"
)
_SUFFIX = re.compile(r"[\s_-]+(?=empty|half|double|3of4)")


@dataclass(frozen=True)
class Entry:
    """One worker's row of the register.

    Attributes:
        id: distinguishes workers with the same name; it may be empty.
        left: the code is retired. It names nobody, and is given to nobody else.
        others: the cells of any columns that the user added to the register.
    """

    name: str
    code: Code = ()
    id: str = ""
    left: bool = False
    others: dict[str, str] = field(default_factory=dict, compare=False)
    line: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Register:
    entries: tuple[Entry, ...]

    @classmethod
    def read(cls, path: Path) -> "Register":
        """Read a register. Raise for a duplicate code, and log confusable pairs."""
        register = cls(tuple(read_entries(path)))
        if uncoded := next((entry for entry in register.entries if not entry.code), None):
            message = f"{uncoded.name} has no code; `jaxdet symbols assign` gives one"
            raise FileError(path, message, uncoded.line)
        register.report_confusable(path)
        return register

    def write(self, path: Path) -> None:
        rows = []
        for entry in self.entries:
            optional = {"id": entry.id, "status": LEFT * entry.left}
            entry_fields = {"name": entry.name, "code": format_code(entry.code)}
            rows.append(
                entry_fields | {key: cell for key, cell in optional.items() if cell} | entry.others
            )
        write_csv(path, rows)

    @functools.cached_property
    def present(self) -> dict[Code, Entry]:
        return {entry.code: entry for entry in self.entries if not entry.left}

    @functools.cached_property
    def codes(self) -> dict[int, Codes]:
        """The codes by length. Retired ones are included, since their helmets may be in use."""
        lists = {n: [entry.code for entry in self.entries if len(entry.code) == n] for n in LENGTHS}
        return {n: np.array(codes, int).reshape(-1, n) for n, codes in lists.items()}

    def report_confusable(self, path: Path) -> None:
        """Log, for each worker, an earlier one whose code is confusable with theirs."""
        entries = {entry.code: entry for entry in self.entries}
        pairs = {}
        indices_by_code = {code: index for index, code in enumerate(entries)}
        for entry in self.entries:
            for codes in self.codes.values():
                for message, conflicts in [
                    ("differ in one sticker", find_similar_codes(codes, entry.code)),
                    ("are each other's reversal", list_confusable_codes(codes, entry.code[::-1])),
                ]:
                    for code in map(tuple, codes[conflicts][:2].tolist()):
                        if indices_by_code[code] < indices_by_code[entry.code]:
                            pairs[entry.code] = f"{entries[code].name} and {entry.name} {message}"
        if pairs:
            logger.info(
                f"In {path}, one mistake could name the wrong worker:"
                f"{format_bullets(pairs.values())}"
            )


def parse_code(text: str) -> Code:
    words = re.findall(r"[^\s,;/|+-]+", _SUFFIX.sub("_", text.casefold()))
    for word in words:
        if word not in SYMBOLS:
            suggestions = difflib.get_close_matches(word, SYMBOLS, 1)
            hint = f"is it '{suggestions[0]}'?" if suggestions else f"they are {', '.join(SYMBOLS)}"
            raise ValueError(f"there is no symbol '{word[:40]}'; {hint}")
    if len(words) not in LENGTHS:
        raise ValueError(f"a code is three or four symbols, such as 'star circle x', not '{text}'")
    return tuple(map(SYMBOLS.index, words))


def read_entries(path: Path) -> list[Entry]:
    """Return a register's rows. Those with an empty cell have no code yet."""
    table, workers = read_workers(path)
    status_column = _find_first_column(table, _STATUSES)
    reserved_columns = (
        "code",
        status_column,
        *_find_name_columns(table),
        _find_first_column(table, _IDS),
    )
    entries = []
    lines = dict[Code, int]()
    for worker in workers:
        assert worker.line is not None
        line = worker.line
        row = table.rows[line]
        try:
            code = parse_code(row["code"]) if row.get("code") else ()
        except ValueError as error:
            raise FileError(path, str(error), line) from None
        if code and lines.setdefault(code, line) != line:
            raise FileError(
                path, f"'{format_code(code)}' was already given on line {lines[code]}", line
            )
        if status_column and row[status_column].casefold() not in _ACTIVE_STATUSES | _LEFT_STATUSES:
            raise FileError(path, f"the status must be empty, 'active' or '{LEFT}'", line)
        others = {
            name: row[key] for key, name in table.columns.items() if key not in reserved_columns
        }
        entries.append(Entry(worker.name, code, worker.id, worker.left, others, line))
    return entries


def read_workers(path: Path) -> tuple[Table, list[Entry]]:
    """Return the name, ID and status of each row that is a worker and not a total."""
    table = read_table(path, (*_NAMES, *_FIRST[:-1], *_LAST[:-1]))
    if not 0 < len(table.rows) <= MAX_WORKERS:
        raise FileError(path, f"lists {len(table.rows):,} workers; it takes 1 to {MAX_WORKERS:,}")
    columns = _find_name_columns(table)
    id_column = _find_first_column(table, _IDS)
    status_column = _find_first_column(table, _STATUSES)
    workers = []
    lines = dict[str, int]()
    total_lines = []
    unknown_statuses = set()
    for line, row in table.rows.items():
        name = " ".join(row[column] for column in columns).strip()
        if _is_total(row):
            total_lines.append(str(line))
            continue
        status = row[status_column].casefold() if status_column else ""
        unknown_statuses |= {status} - _ACTIVE_STATUSES - _LEFT_STATUSES
        worker_id = row[id_column] if id_column else ""
        worker = Entry(name, id=worker_id, left=status in _LEFT_STATUSES, line=line)
        if not re.search(r"\w", name):
            raise FileError(path, "this worker has no name", line)
        if worker.id and (first := lines.setdefault(normalize_id(worker), line)) != line:
            raise FileError(path, f"the id '{worker.id}' was already given on line {first}", line)
        workers.append(worker)
    if not workers:
        raise FileError(path, "lists no workers, only totals")
    if total_lines:
        logger.info(f"{path}: skipped the totals on line {', '.join(total_lines)}.")
    if unknown_statuses:
        logger.info(
            f"{path}: these statuses count as active:{format_bullets(sorted(unknown_statuses))}"
        )
    return table, workers


def _is_total(row: dict[str, str]) -> bool:
    """Return whether `row` has no code, and only numbers beside a label such as `Total`."""
    words = [cell for cell in row.values() if not re.fullmatch(r"[\d\W]*", cell)]
    return not row.get("code") and bool(words) and all(map(_TOTAL.fullmatch, words))


def normalize_id(entry: Entry) -> str:
    """Return a key that is unchanged when a spreadsheet converts the ID to a number."""
    return entry.id.casefold().removesuffix(".0").lstrip("0") or entry.id[:1]


def _find_name_columns(table: Table) -> list[str]:
    full_name, first, last = (_find_first_column(table, keys) for keys in (_NAMES, _FIRST, _LAST))
    if full_name and not (full_name == "name" and bool(first) != bool(last)):
        return [full_name]
    return [
        column for column in (first or full_name, last or full_name) if column
    ]  # as in Name, Surname


def _find_first_column(table: Table, headings: tuple[str, ...]) -> str:
    return next((heading for heading in headings if heading in table.columns), "")
