import cv2
import numpy as np
import pytest

import jaxdet
from jaxdet.data.reading import read_dataset
from jaxdet.io.image_io import write_image


def write_frames(directory, positions):
    """Write a textured scene with one small figure, at each of `positions` in turn."""
    rng = np.random.default_rng(0)
    scene = cv2.resize(rng.integers(10, 245, (9, 12, 1), np.uint8).repeat(3, 2), (320, 240))
    (directory / "labels").mkdir(parents=True)
    for index, x in enumerate(positions):
        rgb = (scene + rng.normal(0, 2, scene.shape)).clip(0, 255).astype(np.uint8)
        rgb[100:160, x : x + 20] = 255 * (index % 2) if len(set(positions)) > 1 else 0
        write_image(directory / f"images/frame{index}.jpg", rgb)
        (directory / f"labels/frame{index}.txt").write_text(f"0 {(x + 10) / 320} 0.54 0.06 0.25")
    (directory / "data.yaml").write_text("train: images\nnames: [person]\n")
    return directory / "data.yaml"


def test_a_cameras_last_frames_are_held_out(tmp_path):
    data = write_frames(tmp_path, range(0, 280, 7))
    val = read_dataset(data, ["train", "val"]).splits["val"]
    assert {sample.image_path.stem for sample in val.samples} == {
        f"frame{i}" for i in range(32, 40)
    }


def test_only_a_repeated_frame_is_a_leak(tmp_path):
    write_frames(tmp_path / "train", range(0, 200, 10))
    write_frames(tmp_path / "val", [0, 240, 280])
    (tmp_path / "data.yaml").write_text("train: train/images\nval: val/images\nnames: [person]\n")
    assert [path.stem for path in jaxdet.check(tmp_path / "data.yaml").leaks] == ["frame0"]


def test_frames_in_which_nothing_moves_are_duplicates(tmp_path):
    with pytest.raises(jaxdet.JaxdetError, match="all look alike"):
        read_dataset(write_frames(tmp_path, [50] * 20), ["train", "val"])
