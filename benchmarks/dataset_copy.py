"""A writable copy of a YOLO dataset for both sides, since the peer writes caches into it."""

import shutil

import yaml

from jaxdet.data.quality.duplicates import SIMILARITY_THRESHOLD, compute_thumbnail, group_duplicates
from jaxdet.data.reading import read_dataset


def copy_dataset(data, output_directory, drop_duplicates=False):
    """Return the copy's data.yaml. `drop_duplicates` omits val images that recur in train."""
    description_path = output_directory / "data.yaml"
    if description_path.exists():
        return description_path
    dataset = read_dataset(data, ["train", "val"])
    root = data.parent.resolve()
    shutil.copytree(root, output_directory, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for directory in [output_directory, *output_directory.rglob("*/")]:
        directory.chmod(0o755)
    for image_path in find_duplicates(dataset) if drop_duplicates else ():
        (output_directory / image_path.resolve().relative_to(root)).unlink()
    description = {
        name: str(split.samples[0].image_path.parent.resolve().relative_to(root))
        for name, split in dataset.splits.items()
    }
    description |= {"path": str(output_directory), "names": list(dataset.classes)}
    description_path.write_text(yaml.safe_dump(description))
    return description_path


def find_duplicates(dataset):
    train, val = (
        dict(split.decode(lambda sample, rgb: (sample.image_path, compute_thumbnail(rgb))))
        for split in dataset.splits.values()
    )
    groups = group_duplicates(
        [*train, *val], [*train.values(), *val.values()], [], SIMILARITY_THRESHOLD
    ).tolist()
    train_groups = set(groups[: len(train)])
    val_groups = groups[len(train) :]
    return [path for path, group in zip(val, val_groups, strict=True) if group in train_groups]
