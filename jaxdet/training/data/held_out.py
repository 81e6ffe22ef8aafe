"""Keeping a resumed run's held-out split, which another release may have chosen differently."""

from dataclasses import replace

from jaxdet.core.process_group import ProcessGroup
from jaxdet.data.dataset import Dataset
from jaxdet.data.quality.image_metadata import load_image_metadata
from jaxdet.training.artifacts.run_directory import RunDirectory


def restore_held_out(
    dataset: Dataset, directory: RunDirectory, process_group: ProcessGroup
) -> Dataset:
    """Return `dataset` as the run in `directory` split it, if that run had the same images."""
    train = dataset.splits["train"]
    val = dataset.splits["val"]
    stored = val.held_out and process_group.run_on_process_0(directory.read_image_checksums)
    if not stored:
        return dataset
    samples = [*train.samples, *val.samples]
    paths = [sample.image_path for sample in samples]
    checksums = load_image_metadata(paths, [], process_group=process_group)["crc"].tolist()
    by_key = {(x.image_path.name, crc): x for x, crc in zip(samples, checksums, strict=True)}
    keys = {name: [(file, crc) for file, crc, _ in rows] for name, rows in stored.items()}
    if len(by_key) != len(samples) or {*keys["train"], *keys["val"]} != set(by_key):
        return dataset
    splits = {
        split.name: replace(split, samples=[by_key[key] for key in keys[split.name]])
        for split in (train, val)
    }
    return replace(dataset, splits=dataset.splits | splits)
