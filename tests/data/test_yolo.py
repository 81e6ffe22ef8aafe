import shutil
import unicodedata

import pytest
from PIL import Image

from jaxdet import JaxdetError
from jaxdet.data.reading import read_dataset

PATHS = "train: train/images\nval: valid/images\n"
NAMES = "names: [helmet, vest]\n"


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "site"
    for split, stems in (("train", "ab"), ("valid", "c")):
        for kind in ("images", "labels"):
            (root / split / kind).mkdir(parents=True)
        for class_id, stem in enumerate(stems):
            Image.new("RGB", (8, 8)).save(root / split / "images" / f"{stem}.jpg")
            (root / split / "labels" / f"{stem}.txt").write_text(f"{class_id} 0.5 0.5 0.2 0.2")
    return root


def read_splits(root, description=PATHS + NAMES, skip_invalid=False):
    (root / "data.yaml").write_text(description)
    dataset = read_dataset(root, ["train", "val"])

    def summarize_dataset(sample, _):
        return sample.image_path.stem, [dataset.classes[index] for index in sample.classes]

    return {
        name: dict(split.decode(summarize_dataset, skip_invalid=skip_invalid))
        for name, split in dataset.splits.items()
    }


CLEAN = {"train": {"a": ["helmet"], "b": ["vest"]}, "val": {"c": ["helmet"]}}


@pytest.mark.parametrize(
    "description",
    [
        PATHS + NAMES + "nc: 2\ntest: nowhere",
        PATHS + "names:\n  1: vest\n  0: helmet",
        NAMES + "train: ../train/images\nval: ../valid/images",
        NAMES + "train: Site-1/train/images\nvalid: /content/drive/Site-1/valid/images/",
        NAMES + "train: C:\\Users\\me\\site\\train\\images\nval: .\\valid\\images",
        NAMES + PATHS + "path: D:/my datasets/site",
        NAMES + "train: [train]\nval: val/images",
    ],
)
def test_equivalent_descriptions_load_identically(root, description):
    assert read_splits(root, description) == CLEAN


def test_list_files(root):
    (root / "train.txt").write_text("./train/images/a.jpg\r\n\r\n/home/x/site/train/images/b.jpg")
    assert read_splits(root, NAMES + "train: train.txt\nval: valid/images") == CLEAN


def test_roboflows_parent_path_does_not_reach_a_neighbouring_dataset(root):
    shutil.copytree(root / "valid", root.parent / "train")
    assert read_splits(root, NAMES + "train: ../train/images\nval: ../valid/images") == CLEAN


def test_a_missing_split_is_not_replaced_by_another_directory(root):
    shutil.copytree(root / "train/images", root / "images")
    shutil.rmtree(root / "valid")
    with pytest.raises(JaxdetError, match=r"line 2: 'valid/images' was not found. Tried:\n"):
        read_splits(root)


def test_class_names_are_parsed_as_strings(root):
    assert read_splits(root, PATHS + "names: [no, 007]")["train"] == {"a": ["no"], "b": ["007"]}


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (PATHS + NAMES + "nc: 3", "line 4: 'nc' is 3, but 'names' has 2"),
        (PATHS + "names: {1: helmet, 2: vest}", "must run from 0 to 1"),
        (PATHS + "names: [vest, vest]", "two classes are called 'vest'"),
        (PATHS + "names: [helmet]", r"b.txt, line 1: class id 1 is outside"),
        (PATHS, "'names' must list"),
        (NAMES + "train: train/images\nvals: valid/images", "is 'vals' meant"),
    ],
)
def test_invalid_descriptions_are_refused(root, description, message):
    with pytest.raises(JaxdetError, match=message):
        read_splits(root, description)


def test_one_based_ids_are_refused_even_with_skip_invalid(root):
    (root / "train/labels/a.txt").write_text("2 0.5 0.5 0.2 0.2")
    with pytest.raises(JaxdetError, match="1-based"):
        read_splits(root, skip_invalid=True)


def test_backgrounds_and_orphans_are_counted(root, capsys):
    (root / "train/labels/b.txt").rename(root / "train/labels/gone.txt")
    assert read_splits(root)["train"] == {"a": ["helmet"], "b": []}
    report = capsys.readouterr().err
    assert "taken as background: 1" in report
    assert "no image, ignored: 1" in report


def test_a_split_without_labels_is_refused(root):
    shutil.rmtree(root / "valid/labels")
    with pytest.raises(JaxdetError, match="val split has no labels at all"):
        read_splits(root)


def test_labels_are_found_across_unicode_forms(root):
    (root / "valid/images/c.jpg").rename(root / "valid/images/é.JPG")
    decomposed = unicodedata.normalize("NFD", "é.TXT")
    (root / "valid/labels/c.txt").rename(root / "valid/labels" / decomposed)
    assert read_splits(root)["val"] == {"é": ["helmet"]}


@pytest.mark.parametrize("file", ["images/b.jpg", "labels/b.txt", "images/b.png"])
def test_invalid_files_raise_or_are_listed_with_skip_invalid(root, capsys, file):
    (root / "train" / file).write_text("rubbish")
    with pytest.raises(JaxdetError, match=f"(?s){file}.*--skip-invalid"):
        read_splits(root)
    assert read_splits(root, skip_invalid=True)["train"] == {"a": ["helmet"]}
    assert file in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("construction-safety", [997, 118]),
        ("construction-ppe", [1132, 143]),
        ("hard-hat-sample", [70, 20]),
        ("coco-pose", [136, 201]),
    ],
)
def test_published_datasets_read_unedited(shared, name, counts):
    splits = read_dataset(shared / "data" / name / "data.yaml", ["train", "val"]).splits.values()
    assert [len(split.samples) for split in splits] == counts
