import shutil

import pytest
from PIL import Image, ImageOps

from jaxdet import JaxdetError
from jaxdet.data.reading import read_dataset
from jaxdet.studies.partition import partition_dataset
from jaxdet.studies.study import StudyConfig


@pytest.fixture
def dataset(scenes, tmp_path):
    """Each training image has a flipped duplicate, and one of them is in val too."""
    root = shutil.copytree(scenes.parent, tmp_path / "data")
    for image in sorted((root / "train/images").iterdir()):
        for split in ("train", "val") if image.stem == "0003" else ("train",):
            ImageOps.mirror(Image.open(image)).save(root / f"{split}/images/{image.stem}m.png")
            labels = root / f"train/labels/{image.stem}.txt"
            shutil.copy(labels, root / f"{split}/labels/{image.stem}m.txt")
    return read_dataset(root, ["train", "val"], ["test"])


def partition_data(dataset, tunes=False, **design):
    # Rendered scenes all have a sky and a ground, and so are much alike.
    return partition_dataset(
        dataset, StudyConfig(arms={"a": {}}, likeness=0.999, **design), tunes, False
    )


def list_stems(split):
    return {s.image_path.stem[:4] for s in split.samples if s.image_path.parts[-3] == "train"}


def test_a_tenth_is_held_out_with_its_duplicates_and_val_loses_its_leak(dataset):
    train, val, test = partition_data(dataset).whole.splits.values()
    assert (len(train.samples), len(val.samples), len(test.samples)) == (44, 6, 4)
    assert not list_stems(train) & list_stems(test)


def test_folds_cover_every_image_once_and_split_no_duplicates(dataset):
    folds = partition_data(dataset, folds=5).folds
    held_out = [sample.image_path for fold in folds for sample in fold.splits["val"].samples]
    assert len(held_out) == len(set(held_out)) == 48 + 7
    assert {len(fold.splits["val"].samples) for fold in folds} == {11}
    assert not any(
        list_stems(fold.splits["train"]) & list_stems(fold.splits["val"]) for fold in folds
    )


def test_a_key_keeps_images_together_and_tuning_keeps_val_out_of_the_folds(dataset):
    folds = partition_data(dataset, tunes=True, folds=3, group_by=r"train/images/(\d\d\d)").folds
    prefixes = sorted(
        sorted({name[:3] for name in list_stems(fold.splits["val"])}) for fold in folds
    )
    assert prefixes == [["000"], ["001"], ["002"]]
    assert sum(len(fold.splits["val"].samples) for fold in folds) == 48


@pytest.mark.parametrize(
    ("pattern", "message"), [("video", "matches no path"), ("images", "no labelled")]
)
def test_a_key_that_cannot_split_the_images_is_refused(dataset, pattern, message):
    with pytest.raises(JaxdetError, match=message):
        partition_data(dataset, folds=3, group_by=pattern)
