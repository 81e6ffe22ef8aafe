"""Images that recur in another split. A model has seen them, so they inflate its scores."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from jaxdet.core.threads import map_ahead
from jaxdet.data.quality.alignment import Features, detect_features, is_aligned, read_grey_square
from jaxdet.data.quality.duplicates import SIMILARITY_THRESHOLD, find_nearest, get_roboflow_stem
from jaxdet.data.quality.fixed_cameras import MIN_SIMILARITY, compare_frames, is_camera_frame
from jaxdet.data.quality.record_cache import RecordCache, compute_cache_key

SEEN_BEFORE = {"val": ("train",), "test": ("train", "val")}
# The images whose corners are compared, if thumbnails do not decide.
CANDIDATES = 3
CANDIDATE_SIMILARITY = 0.55
_NEIGHBOUR_COUNT = 128  # among which other frames of a fixed camera are sought
_CACHED_FEATURE_COUNT = 1024
_RESULT_DTYPE = np.dtype([("stamp", "u8"), ("aligned", "?")])


def find_leaks(
    paths: Sequence[Path], metadata: np.ndarray, others: Sequence[Path], other_metadata: np.ndarray
) -> dict[Path, Path]:
    """Map each of `paths` that has a near-duplicate among `others` to the most similar one."""
    if not paths or not others:
        return {}
    finder = _LeakFinder(others, other_metadata, paths[0].parent)
    neighbours = find_nearest(metadata["thumbnail"], other_metadata["thumbnail"], _NEIGHBOUR_COUNT)
    queries = map(_Query, paths, metadata, neighbours)
    duplicates = list(map_ahead(finder.find_duplicate, queries))
    finder.save_cache()
    return {path: duplicate for path, duplicate in zip(paths, duplicates, strict=True) if duplicate}


@dataclass
class _Query:
    """An image to look up. It is decoded only if a comparison is not cached.

    Attributes:
        neighbours: the index and thumbnail similarity of other images, the most similar first.
    """

    path: Path
    metadata: np.void
    neighbours: list[tuple[int, float]]

    @functools.cached_property
    def pixels(self) -> np.ndarray:
        return read_grey_square(self.path)

    @functools.cached_property
    def features(self) -> list[Features]:
        """The corners of the image and of its horizontal flip."""
        return [detect_features(self.pixels), detect_features(cv2.flip(self.pixels, 1))]


class _LeakFinder:
    """Looks up images among one split's, and caches the comparisons that need their pixels."""

    def __init__(self, paths: Sequence[Path], metadata: np.ndarray, query_directory: Path) -> None:
        self._paths = paths
        self._metadata = metadata
        self._paths_by_source = {get_roboflow_stem(path): path for path in paths}
        self._cache = RecordCache("alignments", query_directory, _RESULT_DTYPE)
        self._new_records: list[tuple[int, bool]] = []
        self._detect_features = functools.lru_cache(_CACHED_FEATURE_COUNT)(
            lambda index: detect_features(read_grey_square(paths[index]))
        )

    def find_duplicate(self, query: _Query) -> Path | None:
        candidates = query.neighbours[:CANDIDATES]
        best_index, best_similarity = candidates[0]
        same_source = self._paths_by_source.get(get_roboflow_stem(query.path) or "")
        if best_similarity > MIN_SIMILARITY and not same_source and self._is_camera_frame(query):
            compare = functools.cache(
                lambda index: compare_frames(query.pixels, read_grey_square(self._paths[index]))
            )
            if (index := self._find_frame(query, "same", compare)) is not None:
                return self._paths[index]
            if self._find_frame(query, "other time", compare) is not None:
                return None
        if best_similarity > SIMILARITY_THRESHOLD:
            return self._paths[best_index]
        if same_source:
            return same_source
        for index, similarity in candidates:
            if similarity > CANDIDATE_SIMILARITY and self._has_aligned_features(query, index):
                return self._paths[index]
        return None

    def save_cache(self) -> None:
        if self._new_records:
            self._cache.add(np.array(self._new_records, _RESULT_DTYPE))

    def _is_camera_frame(self, query: _Query) -> bool:
        indices = [index for index, _ in query.neighbours]
        paths = [self._paths[index] for index in indices]
        return is_camera_frame(query.metadata, paths, self._metadata[indices])

    def _find_frame(
        self, query: _Query, relation: str, compare: Callable[[int], str]
    ) -> int | None:
        """Return the index of the first candidate for which `compare` gives `relation`."""
        for index, _ in query.neighbours[:CANDIDATES]:
            if self._run_cached_test(relation, query, index, lambda i: compare(i) == relation):
                return index
        return None

    def _has_aligned_features(self, query: _Query, index: int) -> bool:
        def align_features(index: int) -> bool:
            other = self._detect_features(index)
            return any(is_aligned(features, other) for features in query.features)

        return self._run_cached_test("", query, index, align_features)

    def _run_cached_test(
        self, name: str, query: _Query, index: int, test: Callable[[int], bool]
    ) -> bool:
        """Return `test(index)`, which is cached under `name` and both images' cache keys."""
        pair = f"{query.metadata['stamp']} {self._metadata['stamp'][index]}"
        cache_key = compute_cache_key(name + pair)
        if (record := self._cache.get(cache_key)) is not None:
            return bool(record["aligned"])
        result = test(index)
        self._new_records.append((cache_key, result))
        return result
