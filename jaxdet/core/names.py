"""Matching the names of classes, splits and directories regardless of case and separators."""

import functools
import re
import unicodedata
from collections.abc import Sequence


@functools.lru_cache(maxsize=1 << 15)
def normalize_name(name: str) -> str:
    """Remove case, spaces, hyphens and underscores. One character is kept, as in an alphabet."""
    name = unicodedata.normalize("NFC", name)
    return name if len(name) == 1 else re.sub(r"[\s_‐‑–-]", "", name.casefold()) or name


def index_names(names: Sequence[str], known_names: Sequence[str]) -> list[int]:
    """Return the index of each of `names` in `known_names`, or -1. An exact match is preferred."""
    exact = {name: index for index, name in enumerate(known_names)}
    normalized = {normalize_name(name): index for name, index in reversed(exact.items())}
    return [exact.get(name, normalized.get(normalize_name(name), -1)) for name in names]
