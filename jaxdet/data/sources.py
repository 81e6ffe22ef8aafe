"""A description with `sources:`, which merges datasets that label different classes."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from jaxdet.core.base_config import BaseConfig, Names, describe_validation_error
from jaxdet.core.errors import JaxdetError
from jaxdet.core.names import index_names, normalize_name
from jaxdet.core.process_group import SINGLE_PROCESS
from jaxdet.data.class_mapping import ClassMappingConfig
from jaxdet.data.dataset import SPLITS, Dataset, Repair, Sample, Split
from jaxdet.data.formats import tfds
from jaxdet.data.formats.yolo.description import read_class_names
from jaxdet.data.quality.deduplication import find_training_duplicates
from jaxdet.data.splits import hold_out_val
from jaxdet.io.yaml_file import YamlFile

MAX_SOURCES = 200
MAX_WEIGHT = 1000

DatasetReader = Callable[[str | Path, Sequence[str], Sequence[str]], Dataset]
"""Takes a source's location, its required splits and its optional splits."""


class SourceConfig(ClassMappingConfig):
    """One dataset of a description.

    Attributes:
        labelled: the classes of which every instance has a box; by default, those that it names.
        weight: how often training draws one of its images, relative to other sources' images.
        score: whether its val and test splits are used.
    """

    data: str
    labelled: Annotated[Names, Field(min_length=1)] | None = None
    weight: Annotated[float, Field(gt=0, le=MAX_WEIGHT)] = 1.0
    score: bool = True


def _expand_path(source: Any) -> Any:
    return {"data": source} if isinstance(source, str) else source


class SourcesConfig(BaseConfig):
    sources: Annotated[
        list[Annotated[SourceConfig, BeforeValidator(_expand_path)]],
        Field(min_length=1, max_length=MAX_SOURCES),
    ]
    duplicates: Literal["drop", "keep"] = "drop"


def read_sources(
    description: YamlFile, splits: Sequence[str], dataset_reader: DatasetReader
) -> Dataset:
    """Merge the sources. Train is read, and cleared of duplicates, only if it is in `splits`."""
    values = {normalize_name(key): value for key, value in description.values.items()}
    description = replace(description, values=values)
    config = _parse_config(description)
    datasets = [
        _read_source(description, index, source, "train" in splits, dataset_reader)
        for index, source in enumerate(config.sources)
    ]
    if "names" in values:
        names = read_class_names(description)
    else:
        all_names = [name for dataset in datasets for name in dataset.classes]
        names = tuple(all_names[index] for index in _index_first_variants(all_names))
    datasets = [
        _convert_source(description, index, source, dataset, names)
        for index, (source, dataset) in enumerate(zip(config.sources, datasets, strict=True))
    ]
    if "train" in splits and config.duplicates == "drop":
        datasets = _drop_duplicates(datasets)
    return _merge_datasets(datasets, names)


def _parse_config(description: YamlFile) -> SourcesConfig:
    values = {key: value for key, value in description.values.items() if key not in ("names", "nc")}
    try:
        return SourcesConfig.model_validate(values)
    except ValidationError as error:
        details: Any = error.errors()[0]
        key = ".".join(part for part in details["loc"] if isinstance(part, str))
        valid_keys = ["names", *SourcesConfig.model_fields]
        valid_keys += [f"sources.{name}" for name in SourceConfig.model_fields]
        raise description.create_error(
            details["loc"], describe_validation_error(details, key, valid_keys)
        ) from None


def _index_first_variants(names: list[str]) -> list[int]:
    indices = {normalize_name(name): index for index, name in reversed(list(enumerate(names)))}
    return sorted(indices.values())


def _read_source(
    description: YamlFile,
    index: int,
    source: SourceConfig,
    needs_train: bool,
    dataset_reader: DatasetReader,
) -> Dataset:
    """Read a source and rename its classes. One that is scored, and has no val split, gets one."""
    location: str | Path = source.data
    if not source.data.startswith(tfds.SCHEME):
        location = description.path.parent / Path(source.data.replace("\\", "/")).expanduser()
        if not location.exists():
            raise description.create_error(("sources", index, "data"), f"{location} does not exist")
    required = ["train"] * needs_train + ["val"] * source.score
    dataset = dataset_reader(location, required, ["test"] * source.score)
    if not source.score:
        dataset = replace(dataset, splits={n: s for n, s in dataset.splits.items() if n == "train"})
    elif dataset.lacks_val and "train" in dataset.splits:
        with contextlib.suppress(JaxdetError):  # too few distinct images, which then all train
            dataset = hold_out_val(dataset, SINGLE_PROCESS)
            val = dataset.splits["val"]
            kind = "images held out of a source that has no val split"
            repairs = [Repair(kind, sample.image_path) for sample in val.samples]
            dataset.splits["val"] = replace(val, repairs=repairs)
    try:
        return source.apply(dataset)
    except JaxdetError as error:
        message = str(error).replace("'classes'", f"the source '{source.data}'")
        raise description.create_error(("sources", index), message) from None


def _convert_source(
    description: YamlFile,
    index: int,
    source: SourceConfig,
    dataset: Dataset,
    names: tuple[str, ...],
) -> Dataset:
    """Return `dataset` with the classes `names`, and with its weight and labelled classes."""
    labelled_names = source.labelled or dataset.classes
    labelled_ids = index_names(labelled_names, names)
    if source.labelled and -1 in labelled_ids:
        message = f"'labelled' has '{labelled_names[labelled_ids.index(-1)]}', not in {list(names)}"
        raise description.create_error(("sources", index, "labelled"), message)
    if max(labelled_ids) < 0:
        message = (
            f"none of the classes of '{source.data}', {list(dataset.classes)}, is in "
            f"{list(names)}; match them with 'rename'"
        )
        raise description.create_error(("sources", index), message)
    source_ids = index_names(dataset.classes, names)
    ignored = [name for name, i in zip(dataset.classes, source_ids, strict=True) if i < 0]
    kind = f"classes ignored, since 'names' lacks them ({', '.join(ignored[:10])})"
    repairs = [Repair(kind, description.path, description.lines.get(("sources", index)))]
    labelled = frozenset(labelled_ids) - {-1}

    def convert_split(split: Split) -> Split:
        samples = [
            replace(sample.restrict_classes(labelled, len(names)), weight=source.weight)
            for sample in split.samples
        ]
        return replace(split, samples=samples, repairs=[*split.repairs, *repairs * len(ignored)])

    dataset = dataset.remap_classes(names, {})
    return replace(dataset, splits={n: convert_split(s) for n, s in dataset.splits.items()})


def _drop_duplicates(datasets: list[Dataset]) -> list[Dataset]:
    def list_images(dataset: Dataset, *names: str) -> list[Path]:
        splits = (dataset.splits[name] for name in names if name in dataset.splits)
        return [sample.image_path for split in splits for sample in split.samples]

    reasons_by_source = find_training_duplicates(
        [list_images(dataset, "train") for dataset in datasets],
        [list_images(dataset, "val", "test") for dataset in datasets],
    )
    results = []
    for dataset, reasons in zip(datasets, reasons_by_source, strict=True):
        if reasons:
            train = dataset.splits["train"]
            samples = [sample for sample in train.samples if sample.image_path not in reasons]
            repairs = [*train.repairs, *(Repair(kind, path) for path, kind in reasons.items())]
            train = replace(train, samples=samples, repairs=repairs)
            dataset = replace(dataset, splits=dataset.splits | {"train": train})
        results.append(dataset)
    return results


def _merge_datasets(datasets: list[Dataset], names: tuple[str, ...]) -> Dataset:
    """Concatenate the splits. Keypoints are kept only if every source has the same ones."""
    keypoint_schemas = {dataset.keypoint_schema for dataset in datasets}
    keypoint_schema = keypoint_schemas.pop() if len(keypoint_schemas) == 1 else None
    splits = {}
    for name in SPLITS:
        parts = [dataset.splits[name] for dataset in datasets if name in dataset.splits]
        samples: dict[Path, Sample] = {}
        for sample in (sample for part in parts for sample in part.samples):
            samples.setdefault(
                sample.image_path, sample if keypoint_schema else replace(sample, keypoints=None)
            )
        if parts:
            splits[name] = replace(Split.concatenate(name, parts), samples=list(samples.values()))
    allows_flip = all(dataset.allows_flip for dataset in datasets)
    return Dataset(names, splits, keypoint_schema, allows_flip, lacks_val="val" not in splits)
