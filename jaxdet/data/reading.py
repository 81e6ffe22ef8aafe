"""Dataset loading, which selects the reader for the DATA argument."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError
from jaxdet.core.names import normalize_name
from jaxdet.core.process_group import SINGLE_PROCESS, ProcessGroup
from jaxdet.data.dataset import SPLITS, Dataset, Split
from jaxdet.data.discovery import (
    YAML_SUFFIXES,
    is_yolo_description,
    locate_dataset,
    read_by_content,
)
from jaxdet.data.formats import tfds
from jaxdet.data.formats.yolo.reader import read_yolo
from jaxdet.data.quality.image_metadata import load_image_metadata
from jaxdet.data.quality.leaks import SEEN_BEFORE, find_leaks
from jaxdet.data.relabelling import merge_name_variants
from jaxdet.data.splits import hold_out_val
from jaxdet.io.yaml_file import YamlFile, read_yaml

ALL = "all"


def read_dataset(
    data: str | os.PathLike[str],
    splits: Sequence[str],
    optional: Sequence[str] = (),
    *,
    keypoints: bool = False,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> Dataset:
    """Read the labels of `splits`, and report repairs. Other splits need not exist.

    `optional` splits are read too, if the dataset has them, and so are `keypoints` if asked for.
    A dataset with no val has one held out of train. The split `ALL` is every image.
    """
    if ALL in splits:
        dataset = read_as_stored(data, (), SPLITS, keypoints)
        dataset = replace(
            dataset, splits={ALL: Split.concatenate(ALL, list(dataset.splits.values()))}
        )
    elif unknown := [name for name in splits if name not in SPLITS]:
        raise JaxdetError(f"there is no split '{unknown[0]}'; they are {', '.join(SPLITS)} and all")
    else:
        dataset = read_as_stored(data, splits, optional, keypoints)
    if dataset.lacks_val and {"train", "val"} & {*splits, *optional} and "train" in dataset.splits:
        if dataset.splits["train"].errors and not dataset.splits["train"].samples:
            dataset.splits["train"].require_valid(skip_invalid=False)
        dataset = hold_out_val(dataset, process_group)
        count = len(dataset.splits["val"].samples)
        logger.info(
            f"The dataset has no val split, so a seeded {count:,} images of train are held out."
        )
    if absent := [name for name in splits if name not in dataset.splits]:
        raise JaxdetError(f"{data} has no {absent[0]} split, only {' and '.join(dataset.splits)}")
    required = {
        name: split for name, split in dataset.splits.items() if name in (*splits, *optional)
    }
    for names in dataset.merged_name_variants:
        logger.info(
            f"The classes {list(names)} differ only in case or separators, "
            f"and are merged as '{names[0]}'."
        )
    for split in required.values():
        split.report_repairs()
    return replace(dataset, splits=required)


def read_as_stored(
    data: str | os.PathLike[str], splits: Sequence[str], optional: Sequence[str], keypoints: bool
) -> Dataset:
    """Read at least those of `splits` and `optional` that exist, with no holdout and no logging."""

    def read_source(location: str | Path, required: Sequence[str], extra: Sequence[str]) -> Dataset:
        if nested := _read_sources_description(location):
            raise nested.create_error(("sources",), "a source must not have 'sources' of its own")
        return _read_single_dataset(location, required, extra, keypoints)

    if description := _read_sources_description(data):
        from jaxdet.data.sources import read_sources  # pydantic is slow to import

        return read_sources(description, [*splits, *optional], read_source)
    return _read_single_dataset(data, splits, optional, keypoints)


def _read_sources_description(data: str | os.PathLike[str]) -> YamlFile | None:
    if is_address(data):
        return None
    path = locate_dataset(Path(data).expanduser())
    if not path.is_file() or path.suffix.lower() not in YAML_SUFFIXES:
        return None
    description = read_yaml(path)
    keys = set(map(normalize_name, description.values))
    # Beside `train:`, `sources:` is a YOLO dataset's metadata.
    return description if "sources" in keys and "train" not in keys else None


def _read_single_dataset(
    data: str | os.PathLike[str], splits: Sequence[str], optional: Sequence[str], keypoints: bool
) -> Dataset:
    if is_address(data):
        dataset = _drop_empty_splits(tfds.read_tfds(str(data), keypoints))
    elif is_yolo_description(path := locate_dataset(Path(data).expanduser())):
        dataset = read_yolo(path, splits, optional, keypoints)
    else:
        dataset = _drop_empty_splits(read_by_content(path, keypoints))
    dataset, merged_name_variants = merge_name_variants(dataset)
    return replace(dataset, merged_name_variants=merged_name_variants)


def find_split_leaks(
    data: str | os.PathLike[str], dataset: Dataset, split: str
) -> dict[Path, Path]:
    """Return the leaks of a split that was read alone. The others may be absent, or invalid."""
    others: list[Path] = []
    if split in SEEN_BEFORE and not dataset.splits[split].held_out:
        with contextlib.suppress(JaxdetError):
            stored = read_as_stored(data, (), SEEN_BEFORE[split], False).splits
            earlier = [stored[name] for name in SEEN_BEFORE[split] if name in stored]
            others = [
                sample.image_path for earlier_split in earlier for sample in earlier_split.samples
            ]
    paths = [sample.image_path for sample in dataset.splits[split].samples] if others else []
    return find_leaks(
        paths, load_image_metadata(paths, []), others, load_image_metadata(others, [])
    )


def is_address(data: object) -> bool:
    return isinstance(data, str) and data.startswith(tfds.SCHEME)


def _drop_empty_splits(dataset: Dataset) -> Dataset:
    splits = {name: dataset.splits[name] for name in SPLITS if name in dataset.splits}
    splits = {name: split for name, split in splits.items() if split.samples or split.errors}
    if not splits:
        raise JaxdetError(
            "none of the dataset's label files has an image; pass the directory that holds both"
        )
    return replace(dataset, splits=splits, lacks_val="val" not in splits)
