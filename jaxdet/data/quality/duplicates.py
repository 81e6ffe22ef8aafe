"""Finding near-duplicate images: resized, re-encoded, flipped, augmented, or adjacent frames."""

import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, Int

from jaxdet.io.image_io import Rgb

# The correlation of two thumbnails above which their images are near-duplicates.
SIMILARITY_THRESHOLD = 0.93
SIDE = 16
_SEARCH_SIDE = 128  # borders are looked for at this size
_MAX_BORDER_RANGE = 12  # grey levels that a border's row or column may span
_BLOCK = 256
_ROBOFLOW_NAME = re.compile(r"(.+)\.rf\.[0-9A-Za-z]+")

Thumbnail = Float[np.ndarray, "16 16"]


def compute_thumbnail(rgb: Rgb) -> Thumbnail:
    """Return a greyscale thumbnail of mean 0 and norm 1, without letterbox borders."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    grey = cv2.resize(grey, (_SEARCH_SIDE, _SEARCH_SIDE), interpolation=cv2.INTER_AREA)
    for _ in range(2):  # rows, then columns
        varied = np.flatnonzero(np.ptp(grey, axis=1) > _MAX_BORDER_RANGE)
        # The outermost lines go too, as they may be partly border.
        grey = (grey[varied[0] + 1 : varied[-1]] if len(varied) > 2 else grey).T
    cells = cv2.resize(grey.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    cells = cells - cells.mean()
    return cells / (np.linalg.norm(cells) + 1e-2)


def get_roboflow_stem(path: Path) -> str | None:
    """Return `<source>` of a Roboflow file name, `<source>.rf.<hash>`; otherwise None."""
    match = _ROBOFLOW_NAME.fullmatch(path.stem)
    return match[1] if match else None


def group_duplicates(
    paths: Sequence[Path],
    thumbnails: Sequence[Thumbnail] | np.ndarray,
    keys: Sequence[Hashable] = (),
    similarity: float = SIMILARITY_THRESHOLD,
) -> Int[np.ndarray, " images"]:
    """Return, for each image, the lowest index in its connected component.

    Images are connected if they are similar, or have one Roboflow stem or one key (not None).
    """
    groups = np.arange(len(paths))
    similar_pairs = _find_similar(np.array(thumbnails, np.float32), similarity)
    source_groups = _group_by_key(map(get_roboflow_stem, paths))
    for linked in chain(similar_pairs, source_groups, _group_by_key(keys)):
        merged_groups = np.unique(groups[linked])
        if len(merged_groups) > 1:
            groups[np.isin(groups, merged_groups)] = merged_groups[0]
    return groups


def find_nearest(
    cells: Float[np.ndarray, "n 16 16"], others: Float[np.ndarray, "m 16 16"], count: int
) -> Iterator[list[tuple[int, float]]]:
    """Yield each thumbnail's `count` nearest `others` under any flip, with similarities."""
    others = others.astype(np.float32)
    for start in range(0, len(cells), _BLOCK):
        for row in _correlate_thumbnails(cells[start : start + _BLOCK], others):
            most_similar = np.argpartition(-row, min(count, len(row)) - 1)[:count].tolist()
            yield sorted(
                ((index, float(row[index])) for index in most_similar), key=lambda p: -p[1]
            )


def _correlate_thumbnails(
    block: np.ndarray, others: np.ndarray
) -> Float[np.ndarray, "block others"]:
    flips = block, block[:, :, ::-1], block[:, ::-1], block[:, ::-1, ::-1]
    rows = others.reshape(len(others), -1)
    return functools.reduce(np.maximum, (f.reshape(len(block), -1) @ rows.T for f in flips))


def _group_by_key(keys: Iterable[Hashable]) -> Iterator[np.ndarray]:
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    return (np.array(indices) for key, indices in indices_by_key.items() if key is not None)


def _find_similar(cells: Float[np.ndarray, "n 16 16"], similarity: float) -> Iterator[np.ndarray]:
    """Yield each image's index, with those of the earlier ones that are similar under any flip."""
    for start in range(0, len(cells), _BLOCK):
        is_similar = (
            _correlate_thumbnails(cells[start : start + _BLOCK], cells[: start + _BLOCK])
            > similarity
        )
        for index, row in enumerate(is_similar, start):
            yield np.append(np.flatnonzero(row[:index]), index)
