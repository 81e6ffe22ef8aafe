"""Records about a directory's images, cached between commands under a 64-bit key."""

import contextlib
import hashlib
import io
import os
from pathlib import Path

import numpy as np

from jaxdet.core.errors import FileError
from jaxdet.io.files import get_cache_directory, write_atomically


class RecordCache:
    """A best-effort disk cache of NumPy records. Read and write errors are ignored."""

    def __init__(self, kind: str, directory: Path, dtype: np.dtype) -> None:
        name = hashlib.sha256(os.fsencode(f"{directory.absolute()} {dtype}")).hexdigest()[:32]
        self._file = get_cache_directory(kind) / f"{name}.npy"
        self._records = np.zeros(0, dtype)
        with contextlib.suppress(OSError, ValueError, EOFError):
            self._records = np.load(self._file)
        self._rows = {
            cache_key: row for row, cache_key in enumerate(self._records["stamp"].tolist())
        }

    def get(self, cache_key: int) -> np.void | None:
        return self._records[self._rows[cache_key]] if cache_key in self._rows else None

    def add(self, records: np.ndarray) -> None:
        encoded = io.BytesIO()
        np.save(encoded, np.concatenate([self._records, records]))
        with contextlib.suppress(FileError, OSError):
            write_atomically(self._file, encoded.getvalue(), durable=False)


def compute_cache_key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(text), digest_size=8).digest(), "little")
