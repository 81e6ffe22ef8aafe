"""Frame times and losses, from files that FFmpeg's encoders wrote."""

import itertools
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdet.io.video.media import probe_media
from jaxdet.io.video.timeline import TimedItem, Timeline
from jaxdet.io.video.video_file import VideoReader, VideoWriter, is_written_by_jaxdet, read_video
from tests.core.videos import CODECS, FRAME_RATE, encode_video, zero_packets

FRAME_COUNT = 30
NOISE = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
IMAGES = [np.roll(NOISE, 2 * index, axis=1) for index in range(FRAME_COUNT)]
EXPECTED_TIMES = np.arange(FRAME_COUNT) / FRAME_RATE


def read_content(directory, content, name="video"):
    (directory / name).write_bytes(content)
    reader = VideoReader(directory / name)
    return list(reader.read_frames([])), reader


def assign_times(timestamps, key_frames=()):
    entries = [TimedItem(t, index in key_frames, index) for index, t in enumerate(timestamps)]
    times, items = zip(*Timeline(0.2).assign_times(entries), strict=True)
    assert list(items) == list(range(len(timestamps)))
    return list(times)


@given(st.lists(st.none() | st.floats(-1e5, 1e5) | st.integers(0, 5), min_size=1, max_size=40))
def test_frame_times_start_at_zero_and_increase_for_any_timestamps(timestamps):
    times = assign_times(timestamps, key_frames=range(0, 40, 7))
    assert times[0] == 0
    assert (np.diff(times) > 0).all()


@given(st.lists(st.floats(0.01, 1000), max_size=40), st.floats(0, 1e5))
def test_increasing_timestamps_are_kept(intervals, start):
    expected = np.cumsum([0, *intervals])
    np.testing.assert_allclose(assign_times(list(start + expected)), expected, atol=1e-6)


@pytest.mark.parametrize(
    "timestamps",
    [
        [None] * 7,
        [5] * 7,
        [None, 9.2, None, None, 9.8, 10, None],
        [0, 0.6, 0.2, 0.4, 1.2, 0.8, 1],
        [0, 0, 0, 0, 0, 1, 1],
        [100, 100.2, 100.4, 10, 10.2, 10.4, 10.6],
        [0, 0.2, 0.4, 9999, 0.8, 1, 1.2],
    ],
    ids=["absent", "constant", "sparse", "decoding order", "coarse", "restart", "outlier"],
)
def test_invalid_timestamps_are_repaired(timestamps):
    np.testing.assert_allclose(assign_times(timestamps), np.arange(7) * 0.2, atol=1e-6)


@pytest.mark.parametrize("container_format", CODECS)
def test_each_container_is_recognized_by_content_and_read_whole(tmp_path, container_format):
    frames, reader = read_content(tmp_path, encode_video(IMAGES, container_format))
    assert probe_media(tmp_path / "video").kind == "video"
    assert len(frames) == FRAME_COUNT
    assert reader.truncated_at is None
    assert not any(frame.follows_damage for frame in frames)
    if container_format != "mjpeg":  # it stores no frame rate
        np.testing.assert_allclose([frame.seconds for frame in frames], EXPECTED_TIMES, atol=0.01)


@pytest.mark.parametrize("container_format", ["mpegts", "vob"])
@pytest.mark.parametrize("starts", [(100, 10), (0, 0), (11, 10)])
def test_joined_streams_have_one_timeline(tmp_path, container_format, starts):
    parts = [encode_video(IMAGES[:15], container_format, start) for start in starts]
    frames, reader = read_content(tmp_path, b"".join(parts))
    np.testing.assert_allclose([frame.seconds for frame in frames], EXPECTED_TIMES, atol=0.01)
    assert reader.truncated_at is None


@pytest.mark.parametrize("container_format", ["mp4", "matroska", "mpegts", "h264"])
def test_pixels_are_made_square(tmp_path, container_format):
    frames, _ = read_content(tmp_path, encode_video(IMAGES, container_format, pixel_aspect_ratio=2))
    assert frames[0].rgb.shape == NOISE.shape


@pytest.mark.parametrize("indices", [{7}, {0}, {27}, {28}, {10, 11, 12, 20}])
def test_corrupt_packets_drop_only_their_own_frames(tmp_path, capsys, indices):
    content = zero_packets(encode_video(IMAGES, "mp4", g="1"), indices)
    frames, _ = read_content(tmp_path, content)
    ids = [index for index in range(FRAME_COUNT) if index not in indices]
    assert [frame.frame_index for frame in frames] == ids
    np.testing.assert_allclose([frame.seconds for frame in frames], EXPECTED_TIMES[ids])
    assert f"dropped {len(indices)} damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("container_format", "fraction"),
    list(itertools.product(["matroska", "webm", "flv", "avi", "asf", "mpegts"], [0.5, 0.8])),
)
def test_truncation_is_detected(tmp_path, container_format, fraction):
    content = encode_video(IMAGES, container_format, g="3")
    frames, reader = read_content(tmp_path, content[: int(fraction * len(content))])
    assert 0 < len(frames) < FRAME_COUNT
    assert reader.truncated_at > frames[-1].seconds
    if container_format != "mpegts":
        assert reader.truncated_at == pytest.approx(FRAME_COUNT / FRAME_RATE, abs=0.41)


def test_a_writer_replaces_a_file_only_on_success_and_marks_its_own_at_once(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.mp4")
    with VideoWriter(path) as writer:
        for index in range(20):
            writer.write(NOISE, index)
        assert is_written_by_jaxdet(path)
    with pytest.raises(KeyboardInterrupt), VideoWriter(path) as writer:
        writer.write(NOISE, 0)
        raise KeyboardInterrupt
    assert len(list(read_video(path))) == 20
    assert list(tmp_path.iterdir()) == [path]
