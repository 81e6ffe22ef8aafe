"""Recognizing a fixed camera's frames, which look alike without being duplicates."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from jaxdet.data.quality.alignment import GreySquare, read_grey_square
from jaxdet.data.quality.duplicates import get_roboflow_stem, group_duplicates

MIN_FRAMES = 8
MIN_SIMILARITY = 0.75  # of two thumbnails from one camera

_COMPARED_PAIR_COUNT = 6
_SIDE = 96
_CHANGE_LEVELS = 20  # of grey, from which a pixel has changed
_MIN_CHANGED_FRACTION = 0.002
_MAX_BACKGROUND_LEVELS = 4  # the median change between two frames of one camera


def is_camera_frame(row: np.void, paths: Sequence[Path], metadata: np.ndarray) -> bool:
    """Return whether several different images of `paths` have the size and view of `row`."""
    indices = np.flatnonzero((metadata["size"] == row["size"]).all(axis=1))
    similarities = np.tensordot(metadata["thumbnail"][indices], row["thumbnail"].astype("f4"))
    similar_paths = (paths[index] for index in indices[similarities > MIN_SIMILARITY])
    return len({get_roboflow_stem(path) or path for path in similar_paths}) >= MIN_FRAMES


def compare_frames(
    first_image: GreySquare, second_image: GreySquare
) -> Literal["same", "other time", "other view"]:
    """Tell a duplicate from a frame in which something has moved against the same background."""
    first, second = (
        cv2.resize(square, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).ravel()
        for square in (first_image, second_image)
    )
    inputs = np.column_stack([first, np.ones(first.size)])  # fit a change of exposure
    changes = abs(inputs @ np.linalg.lstsq(inputs, second, rcond=None)[0] - second)
    if np.mean(changes > _CHANGE_LEVELS) < _MIN_CHANGED_FRACTION:
        return "same"
    background = min(np.median(changes), np.median(cv2.absdiff(first, second)))
    return "other time" if background < _MAX_BACKGROUND_LEVELS else "other view"


def find_cameras(paths: Sequence[Path], metadata: np.ndarray) -> Iterator[list[int]]:
    """Yield the indices of each fixed camera's frames, in order of time."""
    indices_by_size = defaultdict[tuple[int, ...], list[int]](list)
    for index, size in enumerate(metadata["size"].tolist()):
        indices_by_size[tuple(size)] += [index] if size[0] else []
    for indices in (x for x in indices_by_size.values() if len(x) >= 2 * MIN_FRAMES):
        own_paths = [paths[i] for i in indices]
        thumbnails = metadata["thumbnail"][indices]
        groups = group_duplicates(own_paths, thumbnails, similarity=MIN_SIMILARITY)
        group_ids, counts = np.unique(groups, return_counts=True)
        for group_id in group_ids[counts >= 2 * MIN_FRAMES]:
            frames = sort_by_time(np.array(indices)[groups == group_id].tolist(), paths)
            positions = np.linspace(0, len(frames) - 1, _COMPARED_PAIR_COUNT + 1).astype(int)
            images = [read_grey_square(paths[frames[position]]) for position in positions]
            relations = list(map(compare_frames, images[:-1], images[1:]))
            if "other time" in relations and 2 * relations.count("other view") < len(relations):
                yield frames


def sort_by_time(indices: Sequence[int], paths: Sequence[Path]) -> list[int]:
    """Sort by file name, with numbers compared by value, as recorders and `sample` name frames."""

    def get_key(index: int) -> str:
        name = get_roboflow_stem(paths[index]) or paths[index].stem
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)

    return sorted(indices, key=get_key)
