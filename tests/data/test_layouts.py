"""YOLO and Darknet datasets in the layouts that tools export, and in zip files."""

import shutil
import zipfile

import pytest

from jaxdet import JaxdetError
from jaxdet.data.formats import archive
from tests.data.exports import HELMET, PERSON, YOLO_ROWS, read_boxes, write_files

EXPECTED = {"train": {"a": [HELMET, PERSON]}, "val": {"b": [HELMET, PERSON]}}
NAMES = "names: [helmet, person]\n"
CLASS_LIST = "helmet\nperson\n"


def create_files(images="{}/images", labels="{}/labels", splits=("train", "val"), rows=YOLO_ROWS):
    files = {}
    for split, stem in zip(splits, "ab", strict=True):
        files[f"{images.format(split)}/{stem}.jpg"] = None
        files[f"{labels.format(split)}/{stem}.txt"] = rows
    return files


DESCRIPTION = {"data.yaml": NAMES + "train: train/images\nval: val/images\n"}
STANDARD = create_files() | DESCRIPTION
DARKNET_LISTS = {
    "train.txt": "data/obj/a.jpg\n",
    "valid.txt": "data/obj/b.jpg\n",
    "obj.names": CLASS_LIST,
}
LAYOUTS = {
    "capitalized keys": create_files("images/{}", "labels/{}", ("Train", "Validation"))
    | {"data.yaml": "Train: images/train\nValidation: Images/Validation\nNames: [helmet, person]"},
    "JPEGImages": create_files("{}/JPEG_Images", "{}/Annotations")
    | {"data.yaml": NAMES + "train: train/JPEGImages\nval: val"},
    "track ids": create_files(rows="0 0.375 0.2 0.25 0.2 7\n1 0.2 0.1 0.6 0.1 0.6 0.9 8\n")
    | DESCRIPTION,
    "obj.data": create_files("obj", "obj")
    | DARKNET_LISTS
    | {
        "obj.data": "classes= 2\n# note\ntrain = data/train.txt\n"
        "valid = data/valid.txt\nnames = data/obj.names"
    },
    "lists alone": create_files("obj", "obj") | DARKNET_LISTS,
    "roboflow darknet": create_files("{}", "{}", ("train", "valid"))
    | {f"{split}/_darknet.labels": CLASS_LIST for split in ("train", "valid")},
    "one directory down": {f"test set/{name}": x for name, x in STANDARD.items()}
    | {"README.md": ""},
    "comments in GBK": STANDARD
    | {"data.yaml": f"# 工地\n{DESCRIPTION['data.yaml']}# 两类".encode("gbk")},
    "an agreeing list": STANDARD | {"train/labels/classes.txt": "Helmet\n"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_reads_as_a_directory_and_as_a_zip(tmp_path, layout):
    directory = write_files(tmp_path / "data", LAYOUTS[layout])
    assert read_boxes(directory) == EXPECTED
    assert read_boxes(shutil.make_archive(tmp_path / "flat", "zip", directory)) == EXPECTED
    assert read_boxes(shutil.make_archive(tmp_path / "nested", "zip", tmp_path, "data")) == EXPECTED


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            STANDARD | {"val/labels/classes.txt": "person\nhelmet"},
            r"classes\.txt, line 1: .*data\.yaml",
        ),
        (
            create_files("{}", "{}")
            | {"train/classes.txt": CLASS_LIST, "val/classes.txt": "person\nhelmet"},
            r"val/classes\.txt.*train/classes\.txt",
        ),
        (
            create_files("images/{}", "labels/{}", ("train", "train"))
            | {"data.yaml": NAMES + "train: images/train\nval: /mnt/b/images"},
            "line 3: .*holds the images of train",
        ),
        (
            create_files("images/{}", "labels/{}")
            | {"data.yaml": NAMES + "train: /mnt/b/images\nval: images/val"},
            "line 2: .*holds the images of val",
        ),
        (
            STANDARD | {"train/images/more/c.jpg": None, "train/images/more/d.jpg": None},
            "more: none of its 2 images",
        ),
        (
            STANDARD | {"train/images/c.jpg": None, "train/labels/c.xml": "<annotation/>"},
            "in another format",
        ),
        (
            create_files(rows="0 0.5 0.5 0.2 0.2 90\n1 0.5 0.5 0.3 0.3 90") | DESCRIPTION,
            "no track id",
        ),
        (
            STANDARD | {"data.yaml": "train: train\nnames: [安全帽, b]".encode("gbk")},
            "line 2: not UTF-8",
        ),
        (
            {f"{copy}/{name}": x for name, x in STANDARD.items() for copy in "ab"},
            "several datasets; pass one of",
        ),
        ({"a.jpg": None, "labels.csv": "a.jpg,1,2,3,4"}, "Export it as YOLO"),
        ({"data.rar": b"Rar!", "notes.md": ""}, "extract it first"),
    ],
)
def test_a_refusal_names_the_files_and_the_remedy(tmp_path, files, message):
    with pytest.raises(JaxdetError, match=f"(?s){message}"):
        read_boxes(write_files(tmp_path, files))


def test_classes_with_no_names_are_named_for_their_ids(tmp_path):
    boxes = read_boxes(write_files(tmp_path, create_files()))
    assert boxes["val"] == {"b": [("0", *HELMET[1:]), ("1", *PERSON[1:])]}


def test_an_unlabelled_directory_must_be_declared_background(tmp_path):
    description = NAMES + "train: [train/images, empty]\nval: val/images\n"
    write_files(tmp_path, STANDARD | {"empty/c.jpg": None, "data.yaml": description})
    with pytest.raises(JaxdetError, match=r"empty: none of .*'background:'"):
        read_boxes(tmp_path)
    write_files(tmp_path, {"data.yaml": description + "background: empty"})
    assert read_boxes(tmp_path)["train"] == EXPECTED["train"] | {"c": []}


@pytest.mark.parametrize(
    "name", ["../a.txt", "/a.txt", "b\\..\\..\\a.txt", "C:/a.txt", "b/" * 40 + "a"]
)
def test_a_zip_cannot_write_outside_its_directory(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as file:
        file.writestr(name, "text")
    with pytest.raises(JaxdetError, match="outside the archive"):
        read_boxes(tmp_path / "a.zip")


def test_a_zip_that_expands_too_far_or_is_truncated_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_SMALL_BYTES", 0)
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a.txt", bytes(1 << 22))
    with pytest.raises(JaxdetError, match="would expand to 4 MB"):
        read_boxes(path)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(JaxdetError, match="zip it again"):
        read_boxes(path)
