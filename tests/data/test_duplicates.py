from pathlib import Path

import cv2
import numpy as np
import pytest

from jaxdet.data.quality.duplicates import compute_thumbnail, group_duplicates


def render_image(seed):
    coarse = np.random.default_rng(seed).integers(256, size=(9, 12, 3), dtype=np.uint8)
    return cv2.resize(coarse, (480, 360), interpolation=cv2.INTER_CUBIC)


def find_groups(images, names=None, keys=(), **options):
    paths = [Path(name) for name in names or [f"{i}.jpg" for i in range(len(images))]]
    thumbnails = [compute_thumbnail(np.ascontiguousarray(image)) for image in images]
    return group_duplicates(paths, thumbnails, keys, **options).tolist()


@pytest.mark.parametrize(
    "duplicate",
    [
        lambda rgb: cv2.resize(rgb, (120, 90)),
        lambda rgb: cv2.resize(rgb, (416, 416)),
        lambda rgb: cv2.imdecode(cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, 20])[1], 1),
        lambda rgb: rgb[:, ::-1],
        lambda rgb: rgb[::-1],
    ],
    ids=["resized", "stretched", "re-encoded", "flipped", "upside down"],
)
def test_a_duplicate_is_found_among_many_others(duplicate):
    images = [render_image(seed) for seed in range(270)]
    assert find_groups([*images, duplicate(images[7])]) == [*range(270), 7]


def test_near_frames_are_duplicates_unless_the_threshold_is_raised():
    frames = [render_image(0), render_image(0)]
    frames[0][100:140, 50:65] = frames[1][100:140, 300:315] = 255
    assert find_groups(frames) == [0, 0]
    assert find_groups(frames, similarity=0.999) == [0, 1]


def test_black_borders_do_not_cause_false_duplicates():
    boxed = [np.pad(render_image(seed) // 4 + 190, [(0, 0), (300, 300), (0, 0)]) for seed in (0, 1)]
    assert find_groups([*boxed, render_image(1)]) == [0, 1, 1]


def test_groups_are_transitive_over_sources_keys_and_similarity():
    names = ["a_jpg.rf.0f3a.jpg", "a_jpg.rf.77b1.jpg", "b.jpg", "c.jpg", "b_jpg.rf.0f3a.jpg"]
    images = [render_image(0), render_image(1), render_image(1), render_image(2), render_image(3)]
    assert find_groups(images, names, [None, None, "video", "video", None]) == [0, 0, 0, 0, 4]
