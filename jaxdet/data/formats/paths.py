"""Finding a dataset's files when their paths were written on another machine."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from jaxdet.core.names import normalize_name

_SPLIT_WORDS = ("train", "val", "test")
_SYNONYMS = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}


def parse_written_path(text: str) -> Path:
    """Parse a path typed on any system, with backslashes as separators too."""
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))  # noqa: PTH111, never raises


def list_candidate_paths(declared_path: Path, bases: Sequence[Path]) -> list[Path]:
    """List what `declared_path` may mean, most likely first: itself, then its suffixes."""
    candidates = [base / declared_path for base in bases]
    if declared_path.parts[:1] == ("..",):
        # Roboflow writes ../train/images for a directory beside the data.yaml. One that really is
        # a level up belongs to another dataset.
        candidates.insert(0, bases[0].joinpath(*declared_path.parts[1:]))
    candidates += [
        base / suffix_path for suffix_path in _list_suffix_paths(declared_path) for base in bases
    ]
    return list(dict.fromkeys(candidates))


def find_path(declared_path: Path, bases: Sequence[Path]) -> Path | None:
    """Return the first candidate path that exists; failing that, one with a name variant."""
    # Unlike Path.exists, os.path.exists is False for a name too long or another user's directory.
    if path := next(filter(os.path.exists, list_candidate_paths(declared_path, bases)), None):
        return path
    variant_paths = (
        resolve_name_variant(base, suffix_path.parts)
        for suffix_path in _list_suffix_paths(declared_path)
        for base in bases
    )
    return next(filter(None, variant_paths), None)


def resolve_name_variant(base: Path, parts: Sequence[str]) -> Path | None:
    """Follow `parts` from `base`, matching each by `normalize_split_name` if it does not exist."""
    path = base
    for index, part in enumerate(parts):
        if os.path.exists(path / part):  # noqa: PTH110
            path /= part
            continue
        is_file_name = index == len(parts) - 1 and Path(part).suffix.lower() == ".txt"
        entries = sorted(path.glob("*.[tT][xX][tT]")) if is_file_name else list_subdirectories(path)
        matches = [x for x in entries if normalize_split_name(x.name) == normalize_split_name(part)]
        if len(matches) != 1:
            return None
        path = matches[0]
    return path


def normalize_split_name(name: str) -> str:
    """Normalize as `normalize_name` does, and map `valid` and `validation` to `val`."""
    normalized = normalize_name(name)
    return _SYNONYMS.get(normalized, normalized)


def list_subdirectories(directory: Path) -> list[Path]:
    with contextlib.suppress(OSError, ValueError), os.scandir(directory) as entries:
        return sorted(directory / entry.name for entry in entries if entry.is_dir())
    return []


def _list_suffix_paths(path: Path) -> Iterator[PurePosixPath]:
    """List the suffixes of `path` that still name their split: `val/images`, but not `images`."""
    parts = [part for part in path.parts if part not in (path.anchor, "..")]
    split_indices = [
        i for i, part in enumerate(parts) if any(w in part.lower() for w in _SPLIT_WORDS)
    ]
    # A split's name is one of the last three parts; earlier ones are the user's own directories.
    last = (
        split_indices[-1]
        if split_indices and split_indices[-1] >= len(parts) - 3
        else len(parts) - 1
    )
    return (PurePosixPath(*parts[start:]) for start in range(last + 1))
