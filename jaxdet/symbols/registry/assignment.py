"""Bringing a register up to date with a list of workers."""

from collections import defaultdict
from dataclasses import replace
from itertools import islice
from pathlib import Path

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError, JaxdetError, format_bullets
from jaxdet.symbols.registry.codes import generate_codes
from jaxdet.symbols.registry.register import (
    Entry,
    Register,
    normalize_id,
    parse_code,
    read_entries,
    read_workers,
)


def assign_codes(workers: Path, out: Path, stickers: int, protected: bool) -> Register:
    """Give each listed worker a code unless they have one, and mark the unlisted as having left."""
    table, listed = read_workers(workers)
    previous_entries = [entry for entry in read_entries(out) if entry.code] if out.exists() else []
    if any(_is_code(row.get("code", "")) for row in table.rows.values()):  # a register itself
        written = sorted(read_entries(workers), key=lambda entry: not entry.code)
        previous_entries = previous_entries or [entry for entry in written if entry.code]
        names_by_code = {entry.code: entry.name for entry in previous_entries}
        if mismatched := [e for e in written if e.code and names_by_code.get(e.code) != e.name]:
            raise FileError(workers, f"this code is not theirs in {out}", mismatched[0].line)
        listed = written
    _refuse_shifted_ids(listed, previous_entries, workers, out)
    listed = [worker for worker in listed if not worker.left]
    if out.exists() and not any(entry.code for entry in read_entries(out)):
        raise FileError(out, "is not a register, and would be overwritten; choose another --out")
    entries, new_workers = _match_entries(listed, previous_entries, out)
    codes = generate_codes([entry.code for entry in entries], stickers, protected)
    new_entries = [
        replace(w, code=c)
        for w, c in zip(new_workers, islice(codes, len(new_workers)), strict=False)
    ]
    if len(new_entries) < len(new_workers):
        options = ["--stickers 4"] * (stickers < 4) + ["--unprotected"] * protected
        raise JaxdetError(
            f"{len(new_workers):,} workers need a code, and only {len(new_entries):,} are left."
            + f" Pass {' or '.join(options)}." * bool(options)
            + " Without protection, one misread symbol can name someone else." * protected
        )
    register = Register((*entries, *new_entries))
    register.write(out)
    renames = [
        f"'{old.name}' is now '{new.name}' (id {new.id}), and keeps the code"
        for old, new in zip(previous_entries, entries, strict=True)
        if old.name.casefold() != new.name.casefold()
    ]
    if renames:
        logger.info(
            f"Check that each of these is one person:{format_bullets(renames, len(renames))}"
        )
    register.report_confusable(out)
    departure_count = sum(
        current.left and not previous.left
        for previous, current in zip(previous_entries, entries, strict=True)
    )
    kept = len(register.present) - len(new_entries)
    logger.info(
        f"{out}: {len(new_entries):,} new codes, {kept:,} kept, and {departure_count:,} retired."
    )
    return register


def _refuse_shifted_ids(
    listed: list[Entry], registered: list[Entry], list_path: Path, register_path: Path
) -> None:
    """Refuse a list in which a name has moved to another ID, as row numbers do after an edit."""
    known_by_id = {normalize_id(entry): entry for entry in registered if entry.id}
    known_ids = _group_ids_by_name(registered)
    listed_ids = _group_ids_by_name(listed)
    ids_are_row_numbers = set(known_by_id) == {str(row + 1) for row in range(len(registered))}
    conflicts = []
    for worker in listed:
        known_worker = known_by_id.get(normalize_id(worker))
        if known_worker is None or known_worker.name.casefold() == worker.name.casefold():
            continue
        new_name = worker.name.casefold()
        old_name = known_worker.name.casefold()
        worker_moved = known_ids[new_name] - listed_ids[new_name]
        holder_moved = listed_ids[old_name] - known_ids[old_name]
        holder_is_identifiable = ids_are_row_numbers or len(known_ids[old_name]) == 1
        if worker_moved or (holder_moved and holder_is_identifiable):
            conflicts.append(
                f"line {worker.line}: '{worker.name}' has the id {worker.id}, which line "
                f"{known_worker.line} of {register_path} gives to '{known_worker.name}'"
            )
    if conflicts:
        raise FileError(
            list_path,
            f"these ids would pass a code to another worker:{format_bullets(conflicts)}\n"
            f"Restore each "
            "worker's own id. If the ids are row numbers, remove that column.",
        )


def _group_ids_by_name(entries: list[Entry]) -> defaultdict[str, set[str]]:
    ids = defaultdict[str, set[str]](set)
    for entry in entries:
        if entry.id:
            ids[entry.name.casefold()].add(normalize_id(entry))
    return ids


def _match_entries(
    listed: list[Entry], registered: list[Entry], out: Path
) -> tuple[list[Entry], list[Entry]]:
    """Return the updated `registered` entries, and the workers who have none."""
    entries = [replace(entry, left=True) for entry in registered]
    by_id = {normalize_id(entry): index for index, entry in enumerate(registered) if entry.id}
    rows_by_name = defaultdict(list)
    unmatched_by_name = defaultdict(list)
    for worker in listed:
        if (index := by_id.get(normalize_id(worker))) is None:
            rows_by_name[worker.name.casefold()].append(worker)
        else:
            entries[index] = replace(registered[index], name=worker.name, left=False)
    for index in sorted(range(len(registered)), key=lambda index: registered[index].left):
        if entries[index].left:
            unmatched_by_name[registered[index].name.casefold()].append(index)

    new_workers = []
    for name, workers in rows_by_name.items():
        has_ids = all(worker.id for worker in workers)
        candidate_indices = [
            index for index in unmatched_by_name[name] if not (has_ids and registered[index].id)
        ]
        active_indices = [index for index in candidate_indices if not registered[index].left]
        if (
            candidate_indices
            and any(w.id for w in workers)
            and max(len(workers), len(active_indices)) > 1
        ):
            message = (
                f"cannot tell which '{workers[0].name}' this is; write their id in an 'id' column"
            )
            raise FileError(out, message, registered[candidate_indices[0]].line)
        if len(active_indices) > len(workers):
            logger.info(
                f"A '{workers[0].name}' has left. Until you write 'left' as that one's status in "
                f"{out}, all of that name keep their codes."
            )
            workers += [registered[index] for index in active_indices[len(workers) :]]
        for worker, index in zip(workers, candidate_indices, strict=False):
            kept = registered[index]
            entries[index] = replace(kept, name=worker.name, id=worker.id or kept.id, left=False)
        new_workers += workers[len(candidate_indices) :]
    return entries, sorted(new_workers, key=lambda worker: worker.line or 0)


def _is_code(text: str) -> bool:
    try:
        return bool(parse_code(text))
    except ValueError:
        return False
