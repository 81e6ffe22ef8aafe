"""The same labels in each format, and each format's errors."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import jaxdet
from jaxdet import JaxdetError
from jaxdet.data.reading import read_dataset

XML = """<annotation>
<filename>wrong.jpg</filename>
<size><width>{width}</width><height>{height}</height></size>
{objects}
</annotation>"""
OBJECT = "<object><name>{}</name><difficult>1</difficult>\n<bndbox>{}</bndbox></object>"


def read_labels(data, splits=("train", "val")):
    dataset = read_dataset(data, splits)
    return {
        (name, sample.image_path.name): sorted(
            (dataset.classes[index], *np.round(box, 4).tolist())
            for index, box in zip(sample.classes, sample.boxes.astype(float), strict=True)
        )
        for name, split in dataset.splits.items()
        for sample in split.samples
    }


def voc_text(objects, width=96, height=96):
    def get_corners(box):
        tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        return "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)

    rows = "\n".join(OBJECT.format(name, get_corners(box)) for name, box in objects)
    return XML.format(width=width, height=height, objects=rows)


def coco_content(images, names, first_id=1):
    """Roboflow's parent, ids with gaps and as text, and numbers as text."""
    categories = [{"id": 0, "name": "all", "supercategory": "none"}]
    categories += [
        {"id": first_id + 3 * i, "name": name, "supercategory": "all"}
        for i, name in enumerate(names)
    ]
    content = {"categories": categories, "images": [], "annotations": []}
    for index, (file, objects) in enumerate(images.items()):
        content["images"].append({"id": index, "file_name": file, "width": "96", "height": 96})
        content["annotations"] += [
            {"image_id": str(index), "category_id": first_id + 3 * names.index(name)}
            | {"bbox": [str(x1), y1, x2 - x1, y2 - y1]}
            for name, (x1, y1, x2, y2) in objects
        ]
    return content


@pytest.fixture(scope="module")
def forms(scenes, tmp_path_factory):
    root = tmp_path_factory.mktemp("forms")
    dataset = read_dataset(scenes, ["train", "val"])
    for directory in (
        "voc/Annotations",
        "voc/JPEGImages",
        "voc/ImageSets/Main",
        "coco/annotations",
    ):
        (root / directory).mkdir(parents=True)
    for name, split in dataset.splits.items():
        images = {}
        for sample in split.samples:
            results = sample.get_labels((96, 96), dataset.classes)
            objects = list(zip(results.labels, results.boxes.tolist(), strict=True))
            images[sample.image_path.name] = objects
            stem = f"{name}-{sample.image_path.stem}"
            shutil.copy(sample.image_path, root / f"voc/JPEGImages/{stem}.jpg")
            (root / f"voc/Annotations/{stem}.xml").write_text(voc_text(objects, 0, 0))
        stems = (f"{name}-{sample.image_path.stem}\r\n" for sample in split.samples)
        (root / f"voc/ImageSets/Main/{name}.txt").write_text("".join(stems))
        shutil.copytree(scenes.parent / name / "images", root / f"coco/{name}2017")
        content = coco_content(images, dataset.classes[:: 1 if name == "train" else -1])
        (root / f"coco/annotations/instances_{name}2017.json").write_text(json.dumps(content))
    return root


def test_every_format_gives_the_same_dataset(scenes, forms, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    expected = read_labels(scenes)
    assert {
        (s, n.partition("-")[2]): rows for (s, n), rows in read_labels(forms / "voc").items()
    } == expected
    assert read_labels(forms / "coco") == expected
    assert read_dataset(forms / "coco", ["val"]).classes == ("person", "helmet", "vest")
    only_val = read_labels(forms / "coco/annotations/instances_val2017.json", ["val"])
    assert only_val == {key: rows for key, rows in expected.items() if key[0] == "val"}
    jaxdet.convert(scenes, out="tfds://scenes")
    assert read_labels("tfds://scenes") == expected == read_labels("tfds://scenes:1.0.0")
    with pytest.raises(JaxdetError, match="exists"):
        jaxdet.convert(scenes, out="tfds://scenes")
    copy = shutil.copytree(
        scenes.parent, tmp_path / "bare", ignore=shutil.ignore_patterns("*.yaml")
    )
    (copy / "classes.txt").write_text("person\nhelmet\nvest\n")
    assert read_labels(copy) == expected


@pytest.fixture
def directory(tmp_path):
    Image.new("RGB", (96, 48)).save(tmp_path / "a.jpg")
    return tmp_path


def test_keypoints_and_backgrounds_round_trip_through_coco_and_tfds(directory, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(directory / ".tfds"))
    shutil.copy(directory / "a.jpg", directory / "b.jpg")
    content = coco_content({"a.jpg": [("p", (0, 0, 48, 24))] * 2, "b.jpg": []}, ["p"])
    content["images"][0]["height"] = 48
    content["categories"][1]["keypoints"] = ["left_eye", "nose", "right_eye"]
    content["annotations"][0]["keypoints"] = [24, 12, 2, 5, 5, 0, 48, 24, 1]
    content["annotations"][1] |= {"iscrowd": 1, "bbox": [0, 0, 9, 9]}
    (directory / "labels.json").write_text(json.dumps(content))
    jaxdet.convert(directory, out="tfds://posed")
    for data in (directory, "tfds://posed"):
        dataset = read_dataset(data, ["all"], keypoints=True)
        posed, empty = dataset.splits["all"].samples
        assert dataset.keypoint_schema.flip_indices == (2, 1, 0)
        assert empty.keypoints.shape == (
            0,
            3,
            3,
        )
        assert posed.keypoints.tolist() == [[[0.25, 0.25, 1], [0, 0, 0], [0.5, 0.5, 1]]]


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_labels_are_of_the_upright_image(tmp_path, form):
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (96, 48)).save(tmp_path / "a.jpg", form, exif=exif)
    (tmp_path / "a.xml").write_text(voc_text([("h", (0, 0, 24, 24))], 48, 96))
    assert read_labels(tmp_path, ["all"]) == {("all", "a.jpg"): [("h", 0, 0, 0.5, 0.25)]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (voc_text([("h", (1, 1, 9, 9))], 48, 96), "line 3: .*swapped"),
        (voc_text([("h", (1, 1, "9,5", 9))], 96, 48), "line 5: <xmax> .*'9,5'"),
        (voc_text([("h", (0.1, 0.1, 0.5, 0.5))], 96, 48), "line 5: .*fractions"),
        (voc_text([("h", (1, 1, 900, 9))], 96, 48), "line 5: .*far outside"),
        (voc_text([("a & b", (1, 1, 9, 9))], 96, 48), "line 4: not valid XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "entities"),
        ("<a>" * 50, "nested"),
    ],
)
def test_voc_errors(directory, text, message):
    (directory / "a.xml").write_text(text)
    (problem, *_) = jaxdet.check(directory).problems
    assert problem.stops
    assert problem.file == directory / "a.xml"
    with pytest.raises(JaxdetError, match=message):
        read_dataset(directory, ["train"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, "4 numbers"),
        ({"category_id": 9}, "no category"),
        ({"bbox": [1, 1, 900, 9]}, "far outside"),
    ],
)
def test_coco_errors_name_their_line(directory, change, message):
    content = coco_content({"a.jpg": [('{p"', (0, 0, 9, 9))] * 2}, ['{p"'])
    content["images"][0]["height"] = 48
    content["annotations"][1] |= change
    (directory / "a.json").write_text(text := json.dumps(content, indent=1))
    problem = jaxdet.check(directory / "a.json").problems[0]
    assert message in problem.message
    assert problem.line == text[: text.rindex('"image_id"')].count("\n")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=6) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=8,
)
KEYS = ["id", "name", "supercategory", "keypoints", "file_name", "width", "height", "image_id"]
KEYS += ["category_id", "bbox", "segmentation", "iscrowd"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.sampled_from(["categories", "images", "annotations"]), st.sampled_from(KEYS), JSON)
def test_any_coco_value_is_read_or_reported(directory, section, key, value):
    content = coco_content({"a.jpg": [("p", (0, 0, 9, 9))]}, ["p"])
    content["images"][0]["height"] = 48
    content["categories"][1]["keypoints"] = ["a"]
    content[section][-1][key] = value
    (directory / "a.json").write_text(json.dumps(content))
    for split in jaxdet.check(directory).dataset.splits.values():
        assert all(((s.boxes >= 0) & (s.boxes <= 1)).all() for s in split.samples)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.integers(0, 230), st.integers(0, 6), st.text("<>/-.e019 n\0é", max_size=6))
def test_any_edit_of_a_voc_file_is_read_or_reported(directory, start, length, inserted):
    text = voc_text([("h", (1, 1, 20, 20))], 96, 48)
    (directory / "a.xml").write_text(text[:start] + inserted + text[start + length :])
    for split in jaxdet.check(directory).dataset.splits.values():
        assert all(((s.boxes >= 0) & (s.boxes <= 1)).all() for s in split.samples)


@pytest.mark.parametrize(
    ("name", "counts"), [("hard-hat-voc", (24, 97, 2)), ("bike-helmet-coco", (63, 184, 2))]
)
def test_published_voc_and_coco_datasets_load(shared, name, counts):
    result = jaxdet.check(shared / "data" / name)
    train = result.to_json()["splits"]["train"]
    assert result.trainable
    assert (train["images"], train["boxes"], len(train["classes"])) == counts
