"""Splitting a dataset so that each group of near-duplicates stays on one side.

Runs and studies on disk depend on these exact assignments.
"""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxdet.core.errors import JaxdetError
from jaxdet.core.process_group import ProcessGroup
from jaxdet.data.dataset import Dataset, Sample, Split
from jaxdet.data.quality.duplicates import group_duplicates
from jaxdet.data.quality.fixed_cameras import find_cameras
from jaxdet.data.quality.image_metadata import load_image_metadata
from jaxdet.data.quality.leaks import find_leaks

VAL_FRACTION = 0.2
MAX_IMAGES = 5000
SEED = b"jaxdet"  # not a run's, so that every command holds out the same images
_FOLD_SEED = 0  # the same for every study, so that two studies of a dataset have one test split


def hold_out_val(dataset: Dataset, process_group: ProcessGroup) -> Dataset:
    """Hold out a val split.

    Groups of near-duplicates go to it undivided, ordered by a hash of their names. A fixed camera's
    frames are split by time.

    Adding images therefore moves few others, and neither the format nor the directory matters.
    """
    train = dataset.splits["train"]
    paths = [sample.image_path for sample in train.samples]
    groups = defaultdict(list)
    metadata = load_image_metadata(paths, [], process_group=process_group)
    for index, first_index in enumerate(group_duplicates(paths, metadata["thumbnail"]).tolist()):
        groups[first_index].append(index)
    frames = set[int]()
    val_indices = set[int]()
    for camera in find_cameras(paths, metadata):
        frames.update(camera)
        val_indices.update(camera[-round(VAL_FRACTION * len(camera)) :])
    val_indices = set(sorted(val_indices)[:MAX_IMAGES])
    val_indices -= _find_leaked_indices(paths, metadata, val_indices)
    other_groups = [group for group in groups.values() if frames.isdisjoint(group)]
    labelled = {index for index, sample in enumerate(train.samples) if len(sample.boxes)}
    if not val_indices & labelled:
        val_indices = set()
        other_groups = list(groups.values())
    val_indices = _select_groups(other_groups, val_indices, labelled, paths, metadata)
    return _select_val(dataset, val_indices)


def _select_val(dataset: Dataset, indices: Collection[int]) -> Dataset:
    """Move the training images `indices` to a val split."""
    train = dataset.splits["train"]
    remaining_samples = [
        sample for index, sample in enumerate(train.samples) if index not in indices
    ]
    val = Split("val", [train.samples[index] for index in sorted(indices)], held_out=True)
    return replace(
        dataset,
        splits=dataset.splits | {"train": replace(train, samples=remaining_samples), "val": val},
    )


def _select_groups(
    groups: list[list[int]],
    frames: set[int],
    labelled: set[int],
    paths: list[Path],
    metadata: np.ndarray,
) -> set[int]:
    """Return `frames`, which are held out already, with whole groups up to the required count."""
    keys = [hashlib.sha256(SEED + os.fsencode(path.stem)).digest() for path in paths]
    ordered = sorted(groups, key=lambda group: min(keys[index] for index in group))
    labelled_groups = [group for group in ordered if not labelled.isdisjoint(group)]
    if not frames and len(labelled_groups) < 2:
        raise JaxdetError(
            "the dataset has no val split, and none can be held out: its labelled images are "
            "one, or all look alike. Put some from another day or camera in a 'val' directory."
        )
    first, last = ([*frames], []) if frames else sorted(labelled_groups[:2], key=len)  # one a side
    required = min(VAL_FRACTION * len(paths), MAX_IMAGES)
    val_indices = set(first)
    for group in ordered:
        if group is not last and len(val_indices) + len(group) / 2 <= required:
            val_indices.update(group)
    # These are near-duplicates that thumbnails missed.
    while leaked := _find_leaked_indices(paths, metadata, val_indices) - set(first):
        val_indices -= {
            index for group in ordered if not leaked.isdisjoint(group) for index in group
        }
    return val_indices


def _find_leaked_indices(
    paths: list[Path], metadata: np.ndarray, val_indices: set[int]
) -> set[int]:
    val = sorted(val_indices)
    train = sorted(set(range(len(paths))) - val_indices)
    leaks = find_leaks(
        [paths[i] for i in val], metadata[val], [paths[i] for i in train], metadata[train]
    )
    return {index for index in val if paths[index] in leaks}


def split_into_folds(
    samples: list[Sample], groups: dict[Sample, int], parts: int
) -> Iterator[tuple[list[Sample], list[Sample]]]:
    """Yield each fold and its complement. Groups go, largest first, to the smallest fold."""
    sizes = Counter(groups[sample] for sample in samples)
    shuffled = np.random.default_rng(_FOLD_SEED).permutation(list(sizes)).tolist()
    part_sizes = [0] * parts
    part_by_group = {}
    for group in sorted(shuffled, key=lambda group: -sizes[group]):
        part_by_group[group] = part_sizes.index(min(part_sizes))
        part_sizes[part_by_group[group]] += sizes[group]
    # The part nearest to the expected size comes first, since that is the one held out.
    size_errors = [(size == 0, abs(size * parts - len(samples))) for size in part_sizes]
    for part in sorted(range(parts), key=lambda index: size_errors[index]):
        yield (
            [sample for sample in samples if part_by_group[groups[sample]] == part],
            [sample for sample in samples if part_by_group[groups[sample]] != part],
        )
