"""Finding the training images of several sources that duplicate a scored or an earlier image."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from jaxdet.data.quality.duplicates import SIMILARITY_THRESHOLD, find_nearest, get_roboflow_stem
from jaxdet.data.quality.fixed_cameras import is_camera_frame
from jaxdet.data.quality.image_metadata import load_image_metadata
from jaxdet.data.quality.leaks import find_leaks

SCORED_DUPLICATE = "images left out, since they duplicate an image of val or test"
EARLIER_DUPLICATE = "images left out, since they duplicate an image of an earlier source"


def find_training_duplicates(
    training_paths: Sequence[Sequence[Path]], scored_paths: Sequence[Sequence[Path]]
) -> list[dict[Path, str]]:
    """Return each source's training images to leave out, each with its reason.

    Both arguments have one list for each source. Similar images within one source's training
    split, such as a video's frames, are kept.
    """
    all_scored_paths = [path for paths in scored_paths for path in paths]
    scored_metadata = load_image_metadata(all_scored_paths, [])
    earlier_metadata = scored_metadata[:0]
    results = []
    for paths, own_scored_paths in zip(training_paths, scored_paths, strict=True):
        metadata = load_image_metadata(paths, [])
        own_paths = set(own_scored_paths)
        # Unrelated datasets reuse file names, so Roboflow's are compared within a source only.
        scored_stems = set(filter(None, map(get_roboflow_stem, own_scored_paths)))
        is_leaked = np.array([get_roboflow_stem(path) in scored_stems for path in paths], bool)
        is_own = np.array([path in own_paths for path in all_scored_paths], bool)
        is_leaked |= _match_thumbnails(metadata, scored_metadata[~is_own])
        for index in np.flatnonzero(_match_thumbnails(metadata, scored_metadata[is_own])):
            # Of a fixed camera's frames, `find_all_leaks` removes only the true duplicates.
            is_leaked[index] |= not is_camera_frame(metadata[index], paths, metadata)
        is_repeated = _match_thumbnails(metadata, earlier_metadata) & ~is_leaked
        reasons = dict.fromkeys(compress(paths, is_leaked), SCORED_DUPLICATE)
        reasons |= dict.fromkeys(compress(paths, is_repeated), EARLIER_DUPLICATE)
        earlier_metadata = np.concatenate([earlier_metadata, metadata[~(is_leaked | is_repeated)]])
        results.append(reasons)

    owners = {
        path: reasons
        for paths, reasons in zip(training_paths, results, strict=True)
        for path in paths
        if path not in reasons
    }
    for path in find_all_leaks(all_scored_paths, list(owners)):
        owners[path][path] = SCORED_DUPLICATE
    return results


def find_all_leaks(scored_paths: Sequence[Path], training_paths: Sequence[Path]) -> set[Path]:
    """Return the training images to remove so that `find_leaks` reports nothing.

    That function also finds crops and rotations, but only one for each scored image at a time.
    """
    leaked_paths: set[Path] = set()
    metadata = load_image_metadata(training_paths, [])
    scored_paths = [
        path
        for path, row in zip(scored_paths, load_image_metadata(scored_paths, []), strict=True)
        if row["size"][0]
    ]
    while scored_paths:
        indices = [
            index
            for index, path in enumerate(training_paths)
            if path not in leaked_paths and metadata["size"][index, 0]
        ]
        remaining_paths = [training_paths[index] for index in indices]
        leaks = find_leaks(
            scored_paths, load_image_metadata(scored_paths, []), remaining_paths, metadata[indices]
        )
        leaked_paths.update(leaks.values())
        scored_paths = list(leaks)
    return leaked_paths


def _match_thumbnails(metadata: np.ndarray, other_metadata: np.ndarray) -> np.ndarray:
    """Return, for each row of `metadata`, whether a row of `other_metadata` is a near-duplicate."""
    if not len(metadata) or not len(other_metadata):
        return np.zeros(len(metadata), bool)
    matches = find_nearest(metadata["thumbnail"].astype(np.float32), other_metadata["thumbnail"], 1)
    return np.array([similarity > SIMILARITY_THRESHOLD for ((_, similarity),) in matches])
