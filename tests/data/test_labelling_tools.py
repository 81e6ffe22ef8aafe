"""Annotation files as CVAT, LabelMe, Label Studio and labelImg write them."""

import base64
import contextlib

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import jaxdet
from jaxdet import JaxdetError
from jaxdet.data.formats.shapes import bound_ellipse, bound_rotated_box
from tests.data.exports import HELMET, PERSON, SIZE, YOLO_ROWS, read_boxes, write_files

ROTATED_PERSON = ("person", 16, 28, 112, 92)
CVAT_BOX = '<box label="person" xtl="32" ytl="12" xbr="96" ybr="108" {}/>'
CVAT_ROTATED_BOX = CVAT_BOX.format('rotation="90"')
VOC_BOX = "<bndbox><xmin>32</xmin><ymin>12</ymin><xmax>96</xmax><ymax>108</ymax></bndbox>"
STUDIO_PERSON = {"x": 20, "y": 10, "width": 40, "height": 80, "rectanglelabels": ["person"]}
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=6,
)


def format_voc(body, name="person"):
    size = "<size><width>160</width><height>120</height></size>"
    return f"<annotation>{size}<object><name>{name}</name>{body}</object></annotation>"


def create_coco(**fields):
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 160, "height": 120}],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [32, 12, 64, 96]} | fields],
    }


def create_labelme(*shapes, **fields):
    return {
        "shapes": list(shapes),
        "imagePath": "a.jpg",
        "imageWidth": 160,
        "imageHeight": 120,
    } | fields


def create_annotation(*values, **fields):
    sizes = {"original_width": 160, "original_height": 120}
    return {"result": [sizes | {"id": str(i), "value": x} for i, x in enumerate(values)]} | fields


def create_task(*annotations, url="/data/upload/3/0a1b2c3d-a.jpg", task_id=1):
    return {"id": task_id, "data": {"image": url}, "annotations": list(annotations)}


@given(st.floats(1, 50), st.floats(1, 50), st.floats(-360, 360))
def test_rotated_shapes_match_opencv(width, height, degrees):
    corners = cv2.boxPoints(((0, 0), (width, height), degrees))
    box = bound_rotated_box([-width / 2, -height / 2, width / 2, height / 2], degrees)
    np.testing.assert_allclose(box, [*corners.min(0), *corners.max(0)], atol=1e-3)
    outline = cv2.ellipse2Poly(
        (0, 0), (int(100 * width), int(100 * height)), int(degrees), 0, 360, 1
    )
    ellipse = bound_ellipse(0, 0, width, height, int(degrees))
    np.testing.assert_allclose(ellipse, np.r_[outline.min(0), outline.max(0)] / 100, atol=0.03)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", create_coco(attributes={"rotation": 90.0})),
        (
            "a.xml",
            format_voc(
                f"{VOC_BOX}<attributes><attribute><name>rotation</name><value>270</value></attribute></attributes>"
            ),
        ),
        (
            "a.xml",
            format_voc(
                "<robndbox><cx>64</cx><cy>60</cy><w>64</w><h>96</h><angle>1.5707963</angle></robndbox>"
            ),
        ),
        (
            "all.xml",
            f'<annotations><image name="a.jpg">{CVAT_ROTATED_BOX}</image></annotations>',
        ),
        (
            "all.json",
            [
                create_task(
                    create_annotation(STUDIO_PERSON | {"x": 70, "y": 28 / 1.2, "rotation": 90})
                )
            ],
        ),
    ],
    ids=["coco", "voc from cvat", "rolabelimg", "cvat", "label studio"],
)
def test_rotation_is_honoured(tmp_path, name, content):
    write_files(tmp_path, {"a.jpg": None, name: content})
    assert read_boxes(tmp_path) == {"train": {"a": [ROTATED_PERSON]}}


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [(None, []), ({"occluded": False}, [PERSON]), ({"occluded": False, "is_crowd": True}, [])],
)
def test_only_true_crowds_are_dropped(tmp_path, attributes, expected):
    content = create_coco(iscrowd=1, segmentation={"counts": [1]}, attributes=attributes)
    write_files(tmp_path, {"a.jpg": None, "a.json": content})
    assert read_boxes(tmp_path) == {"train": {"a": expected}}


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_made_before_exif_rotation_follow_their_pixels(tmp_path, orientation):
    image = Image.new("L", SIZE)
    image.paste(255, PERSON[1:])
    exif = Image.Exif()
    exif[0x112] = orientation
    image.save(tmp_path / "a.png", exif=exif)
    write_files(tmp_path, {"a.xml": format_voc(VOC_BOX)})
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    assert read_boxes(tmp_path, upright.size) == {"train": {"a": [("person", *upright.getbbox())]}}


def test_cvat_images_with_subsets_and_every_shape(tmp_path):
    shapes = {
        "Train": CVAT_BOX.format("") + '<points label="nose" points="1,1"/><tag label="day"/>',
        "Validation": '<polygon label="helmet" points="40,12;80,20;60,36"/>'
        '<ellipse label="person" cx="64" cy="60" rx="32" ry="48"/>',
        "Test": '<mask label="helmet" rle="0, 9" left="40" top="12" width="40" height="24"/>',
    }
    images = "".join(
        f'<image name="a.jpg" subset="{k}" width="160" height="120">{v}</image>'
        for k, v in shapes.items()
    )
    write_files(tmp_path, {f"images/{subset}/a.jpg": None for subset in shapes})
    write_files(tmp_path, {"annotations.xml": f"<annotations>{images}</annotations>"})
    expected = {"train": {"a": [PERSON]}, "val": {"a": [HELMET, PERSON]}, "test": {"a": [HELMET]}}
    assert read_boxes(tmp_path) == expected == read_boxes(tmp_path / "annotations.xml")
    assert [
        s.image_path.parent.name for s in jaxdet.check(tmp_path).dataset.splits["val"].samples
    ] == ["Validation"]


def test_cvat_video_tracks(tmp_path):
    boxes = CVAT_BOX.format('frame="0" outside="0"') + CVAT_BOX.format('frame="1" outside="1"')
    write_files(
        tmp_path,
        {"annotations.xml": f'<annotations><track label="person">{boxes}</track></annotations>'},
    )
    with pytest.raises(JaxdetError, match="Save images"):
        read_boxes(tmp_path)
    write_files(tmp_path, {f"images/frame_00000{index}.PNG": None for index in range(2)})
    assert read_boxes(tmp_path) == {"train": {"frame_000000": [PERSON], "frame_000001": []}}


def test_labelme_shapes_groups_and_embedded_images(tmp_path):
    parts = [[[32, 12], [40, 12], [40, 20]], [[90, 100], [96, 108], [90, 108]]]
    content = create_labelme(
        {"label": "helmet", "shape_type": "rectangle", "points": [[80, 36], [40, 12]]},
        *({"label": "person", "shape_type": "polygon", "group_id": 0, "points": x} for x in parts),
        {"label": "ball", "shape_type": "circle", "points": [[50, 50], [53, 54]]},
        {"label": "nose", "shape_type": "point", "points": [[1, 1]]},
    )
    write_files(tmp_path, {"train/a.jpg": None, "train/a.json": content, "train/b.jpg": None})
    embedded = base64.b64encode((tmp_path / "train/a.jpg").read_bytes()).decode()
    write_files(tmp_path, {"val/c.json": content | {"imagePath": "c.jpg", "imageData": embedded}})
    boxes = [HELMET, PERSON, ("ball", 45, 45, 55, 55)]
    assert read_boxes(tmp_path) == {"train": {"a": boxes, "b": []}, "val": {"c": boxes}}


def test_label_studio_uses_the_right_annotation_of_each_task(tmp_path):
    polygon = {"points": [[25, 10], [50, 30], [30, 30]], "polygonlabels": ["helmet"]}
    old = create_annotation(STUDIO_PERSON, updated_at="2026-01-01")
    new = create_annotation(polygon, updated_at="2026-02-01")
    tasks = [
        create_task(new, old),
        create_task(
            old | {"ground_truth": True}, new, url="/data/local-files/?d=x%2Fb%20c.jpg", task_id=2
        ),
        create_task(create_annotation(), url="s3://bucket/d.jpg?token=1", task_id=3),
        create_task(old | {"was_cancelled": True}, url="e.jpg", task_id=4) | {"predictions": [old]},
    ]
    write_files(
        tmp_path,
        {f"images/{stem}.jpg": None for stem in ("a", "b c", "d", "e")} | {"project.json": tasks},
    )
    expected = {"train": {"a": [HELMET], "b c": [PERSON], "d": []}}
    assert read_boxes(tmp_path) == expected == read_boxes(tmp_path / "project.json")


def test_label_studio_json_min(tmp_path):
    task = {"id": 1, "image": "/data/upload/1/a.jpg", "annotation_id": 1, "label": [STUDIO_PERSON]}
    write_files(tmp_path, {"a.jpg": None, "export.json": [task]})
    assert read_boxes(tmp_path) == {"train": {"a": [PERSON]}}


def test_bytes_that_are_not_utf_8_matter_only_in_a_class_name(tmp_path):
    text = format_voc(f"<!-- 安全帽 -->{VOC_BOX}")
    write_files(tmp_path, {"a.jpg": None, "a.xml": text.encode("gbk")})
    assert read_boxes(tmp_path) == {"train": {"a": [PERSON]}}
    write_files(tmp_path, {"a.xml": format_voc(VOC_BOX, "安全帽").encode("gbk")})
    with pytest.raises(JaxdetError, match=r"a\.xml, line 1: this class name is not UTF-8"):
        read_boxes(tmp_path)


def test_spellings_of_a_class_are_merged_under_the_commonest(tmp_path):
    for stem, name in zip("abc", ["Hard Hat", "hard-hat", "hard-hat"], strict=True):
        write_files(tmp_path, {f"{stem}.jpg": None, f"{stem}.xml": format_voc(VOC_BOX, name)})
    assert jaxdet.check(tmp_path).to_json()["splits"]["train"]["classes"] == {"hard-hat": 3}


def test_an_image_labelled_in_another_format_is_not_background(tmp_path):
    write_files(
        tmp_path, {"a.jpg": None, "a.xml": format_voc(VOC_BOX), "b.jpg": None, "b.txt": YOLO_ROWS}
    )
    with pytest.raises(JaxdetError, match=r"b\.txt: is in another format"):
        read_boxes(tmp_path)


def replace_value(content, choices, value):
    """Walk into `content` by `choices`, and replace the value at which the walk ends."""
    choice, *rest = choices
    keys = list(content) if isinstance(content, dict) else range(len(content))
    key = keys[choice % len(keys)]
    if rest and content[key] and isinstance(content[key], dict | list):
        replace_value(content[key], rest, value)
    else:
        content[key] = value


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=400)
@given(st.booleans(), st.lists(st.integers(0, 11), min_size=1, max_size=8), JSON_VALUES)
def test_any_json_value_is_read_or_reported(tmp_path, is_labelme, choices, value):
    content = [
        create_task(create_annotation(STUDIO_PERSON | {"rectanglelabels": ["a"], "rotation": 1}))
    ]
    if is_labelme:
        content = create_labelme(
            {"label": "a", "shape_type": "polygon", "points": [[1, 2], [9, 9]]}
        )
    replace_value(content, choices, value)
    write_files(tmp_path, {"a.jpg": None, "a.json": content})
    with contextlib.suppress(JaxdetError):
        for boxes in read_boxes(tmp_path)["train"].values():
            assert all(0 <= x1 <= x2 <= 160 and 0 <= y1 <= y2 <= 120 for _, x1, y1, x2, y2 in boxes)
