import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdet.inference.frame_sampling import spread_frames
from jaxdet.inference.sources import find_sources
from jaxdet.io.image_io import write_image
from jaxdet.io.video.decoding import Frame
from jaxdet.io.video.sampling import limit_frame_rate
from jaxdet.io.video.video_file import read_video
from tests.monitoring.fakes import draw_worker, write_video


@given(st.sampled_from([6, 12.5, 25, 29.97, 60]), st.floats(0.5, 100))
def test_the_limited_rate_is_the_lower_of_the_two(source_fps, max_fps):
    frames = [Frame(i, round(i / source_fps, 3), None) for i in range(round(20 * source_fps))]
    count = len(list(limit_frame_rate(frames, max_fps)))
    assert count == pytest.approx(20 * min(source_fps, max_fps), abs=1.6)


def test_damage_in_a_skipped_frame_is_reported():
    frames = [Frame(index, index / 10, None, 0.1, index == 3) for index in range(10)]
    kept = list(limit_frame_rate(frames, 2))
    assert [(x.frame_index, x.follows_damage, x.interval) for x in kept] == [
        (0, 0, 0.5),
        (5, 1, 0.5),
    ]


def test_one_pass_scaling_matches_opencv(tmp_path):
    rgb = cv2.resize(draw_worker(True, 60), (640, 360))
    (frame,) = read_video(write_video(tmp_path / "a.mp4", [rgb]))
    expected = cv2.resize(frame.rgb, (160, 90), interpolation=cv2.INTER_AREA)
    assert abs(frame.image.resize((160, 90)) - expected.astype(float)).mean() < 3


def test_frames_are_spread_over_videos_and_images(tmp_path):
    write_video(tmp_path / "a.mp4", [draw_worker(True)] * 100)
    for index in range(10):
        write_image(tmp_path / f"{index}.jpg", draw_worker(False))
    frames = list(spread_frames(find_sources([tmp_path], None).sources, 10, []))
    indices = [frame.frame_index for frame in frames if frame.frame_index is not None]
    assert len(frames) - len(indices) == pytest.approx(5, abs=1)
    assert len(indices) == pytest.approx(5, abs=1)
    assert np.ptp(indices) >= 70
