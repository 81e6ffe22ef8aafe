"""Per-image metadata, such as size, checksum and thumbnail. It is cached between commands."""

import contextlib
import functools
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from jaxdet.core.errors import FileError
from jaxdet.core.process_group import SINGLE_PROCESS, ProcessGroup
from jaxdet.data.quality.duplicates import SIDE, compute_thumbnail
from jaxdet.data.quality.record_cache import RecordCache, compute_cache_key
from jaxdet.io.image_io import Rgb
from jaxdet.io.parallel_reading import read_images

IMAGE_METADATA_DTYPE = np.dtype(
    [("stamp", "u8"), ("crc", "u4"), ("size", "i4", 2), ("thumbnail", "f2", (SIDE, SIDE))]
)
"""A hash of a file's name, length and times; the CRC-32 of its bytes; its upright width and height,
which are 0 if it does not decode; and its `thumbnail`."""


def load_image_metadata(
    paths: Sequence[Path],
    errors: list[FileError],
    on_decoded: Callable[[int, np.void, Rgb], None] | None = None,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> np.ndarray:
    """Return an `IMAGE_METADATA_DTYPE` row for each path. Each process examines one shard of them.

    Args:
        errors: gets the reason for each that does not decode.
        on_decoded: is called from threads with each decoded image's index, metadata and pixels.
    """
    metadata = np.zeros(len(paths), IMAGE_METADATA_DTYPE)
    get_cache = functools.cache(
        lambda image_directory: RecordCache("survey", image_directory, IMAGE_METADATA_DTYPE)
    )
    uncached = {}
    for index in range(process_group.rank, len(paths), process_group.size):
        metadata["stamp"][index] = cache_key = _compute_file_key(paths[index])
        if (cached := get_cache(paths[index].parent).get(cache_key)) is None:
            uncached[paths[index]] = index
        else:
            metadata[index] = cached

    def fill_metadata(path: Path, rgb: Rgb) -> None:
        metadata_row = metadata[uncached[path]]
        metadata_row["crc"] = zlib.crc32(path.read_bytes())
        metadata_row["size"] = rgb.shape[1::-1]
        metadata_row["thumbnail"] = compute_thumbnail(rgb)
        if on_decoded:
            on_decoded(uncached[path], metadata_row, rgb)

    for _ in read_images(uncached, fill_metadata, []):
        pass
    local_shard = metadata[process_group.rank :: process_group.size].tobytes()
    for rank, shard in enumerate(process_group.gather(local_shard)):
        metadata[rank :: process_group.size] = np.frombuffer(shard, IMAGE_METADATA_DTYPE)
    usable = metadata["size"][:, 0] > 0
    uncached_indices = defaultdict[Path, list[int]](list)
    for path, index in uncached.items():
        uncached_indices[path.parent] += [index] * int(usable[index])
    for directory, indices in uncached_indices.items():
        get_cache(directory).add(metadata[indices])
    unusable_paths = [paths[index] for index in np.flatnonzero(~usable).tolist()]
    for _ in read_images(unusable_paths, lambda *_: None, errors):
        pass
    return metadata


def _compute_file_key(path: Path) -> int:
    with contextlib.suppress(OSError):
        status = path.stat()
        return compute_cache_key(
            f"{path.name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        )
    return 0
