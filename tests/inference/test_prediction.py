import contextlib
import http.server
import io
import itertools
import json
import os
import threading
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import jaxdet
from jaxdet.core.letterbox import Letterbox
from jaxdet.inference.nms import select_detections
from jaxdet.io.video import camera
from jaxdet.io.video.video_file import read_video


class FindsRed:
    """A back end that boxes the red pixels, so that the right answer is known."""

    batch_size = 2
    concurrency = 3
    keypoints = 0
    needs_nms = True

    def compute_heatmap(self, canvas, confidence):
        return np.float32(canvas[2::4, 2::4, 0] > 200)

    def __call__(self, images, confidence):
        rows = []
        for image in images:
            ys, xs = np.nonzero((image[..., 0] > 200) & (image[..., 2] < 50))
            box = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] if len(xs) else [0] * 4
            rows.append([[*box, 0.9, 0]])
        return np.array(rows, np.float32)


DETECTOR = jaxdet.Detector(FindsRed(), ("vest",), 64)


def save_image(path, left=40):
    image = np.zeros((128, 256, 3), np.uint8)
    image[32:64, left : left + 40] = (255, 0, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, "PNG")
    return image


def test_boxes_are_in_original_image_coordinates(tmp_path):
    image = save_image(tmp_path / "a.png")
    for detections in (DETECTOR(tmp_path / "a.png"), DETECTOR(image[..., ::-1], channels="bgr")):
        assert detections.to_json() == [{"box": [40, 32, 80, 64], "score": 0.9, "label": "vest"}]


def test_a_heatmap_is_in_original_image_coordinates(tmp_path):
    red = save_image(tmp_path / "a.png", left=48)[..., 0] > 0
    heat = DETECTOR.heatmap(tmp_path / "a.png")
    assert heat[red].mean() > 0.6
    assert heat[~red].mean() < 0.02
    (drawn,) = jaxdet.predict(DETECTOR, tmp_path / "a.png", out=tmp_path / "out", heatmap=True)
    assert Image.open(drawn.drawn).getpixel((200, 100))[2] > 20  # black, tinted as cold


def test_keypoints_are_in_original_coordinates_and_invisible_in_the_padding():
    rows = np.float32([[8, 24, 16, 32, 0.9, 0, 10, 26, 0.8, 10, 3, 0.8]])
    detections = select_detections(rows, Letterbox((256, 128), (64, 64)), ("person",), 0.25)
    assert detections.to_json()[0]["keypoints"] == [[40, 40, 0.8], [40, -52, 0]]
    assert detections[detections.scores > 1].keypoints.shape == (0, 2, 3)


def test_a_network_that_needs_no_nms_keeps_overlapping_boxes():
    rows = np.float32([[8, 8, 32, 32, 0.5, 0], [8, 8, 32, 33, 0.9, 0], [8, 8, 32, 34, 0.7, 0]])
    detections = select_detections(
        rows, Letterbox((64, 64), (64, 64)), ("person",), 0.25, limit=2, nms=False
    )
    assert detections.boxes[:, 3].tolist() == [33, 34]


def test_a_directory_keeps_its_order_and_no_drawing_replaces_another(tmp_path):
    names = ["a.jpg", "a.png", "b.png", "c.png", "sub/a.png"]
    for index, name in enumerate(names):
        save_image(tmp_path / name, left=20 * index)
    for _ in range(2):  # the second time, the first drawings are in the directory too
        predictions = jaxdet.predict(DETECTOR, tmp_path, out=tmp_path / "out")
        assert [p.detections.boxes[0, 0] for p in predictions] == [0, 20, 40, 60, 80]
    assert len(list((tmp_path / "out").rglob("*.jpg"))) == 5
    lines = (tmp_path / "out/predictions.jsonl").read_text().splitlines()
    assert [json.loads(line)["source"] for line in lines] == [str(tmp_path / n) for n in names]


@pytest.mark.parametrize("out", ["photos", "others"])
def test_a_users_image_is_never_overwritten(tmp_path, out):
    save_image(tmp_path / "photos/a.jpg")
    save_image(tmp_path / "others/a.jpg")
    with pytest.raises(jaxdet.JaxdetError, match="would be overwritten"):
        jaxdet.predict(DETECTOR, tmp_path / "photos/a.jpg", out=tmp_path / out)


def test_an_invalid_image_does_not_affect_the_others(tmp_path):
    save_image(tmp_path / "in/b.png")
    (tmp_path / "in/a.jpg").write_text("rubbish")
    with pytest.raises(jaxdet.JaxdetError, match=r"a\.jpg"):
        jaxdet.predict(DETECTOR, tmp_path / "in", out=tmp_path / "out")
    assert (tmp_path / "out/b.jpg").exists()
    assert (tmp_path / "out/predictions.jsonl").exists()
    assert len(jaxdet.predict(DETECTOR, tmp_path / "in", skip_invalid=True)) == 1


@pytest.mark.parametrize("box", [(500, 301, 503, 304), (50, 50, 53, 53), (160, 96, 480, 320)])
def test_tiles_detect_a_small_object_and_do_not_split_a_large_one(box):
    image = np.zeros((400, 640, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2], 0] = 255
    detections = replace(DETECTOR, tile=64)(image, channels="rgb")
    np.testing.assert_allclose(detections.boxes, [box], atol=0 if box[2] - box[0] < 9 else 5)
    assert len(DETECTOR(image, channels="rgb")) == (box[2] - box[0] > 9)


MILLISECONDS = [0, 40, 80, 400, 440]


def write_clip(file, container="mp4", rotation=0):
    """A red square that moves right, at an uneven frame rate."""
    with av.open(file, "w", container) as output:
        stream = output.add_stream("libx264", options={"crf": "1"})
        codec = stream.codec_context
        codec.width = 128
        codec.height = 64
        codec.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, time in enumerate(MILLISECONDS):
            image = np.zeros((64, 128, 3), np.uint8)
            image[8:24, 16 * index : 16 * index + 16, 0] = 255
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts = time
            frame.time_base = Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file


def test_a_video_keeps_its_frames_times_and_is_drawn_as_h264(tmp_path):
    video = write_clip(tmp_path / "a:b.MOV")
    for _ in range(2):  # its own drawing may be replaced
        detections = jaxdet.predict(DETECTOR, video, out=tmp_path / "out")
    np.testing.assert_allclose(
        [p.detections.boxes[0, 0] for p in detections], range(0, 80, 16), atol=2
    )
    assert [(p.frame, round(1000 * p.time)) for p in detections] == list(enumerate(MILLISECONDS))
    assert [
        round(1000 * frame.seconds) for frame in read_video(detections[0].drawn)
    ] == MILLISECONDS
    with av.open(detections[0].drawn.open("rb")) as drawn:
        codec = drawn.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    with pytest.raises(jaxdet.JaxdetError, match="would be overwritten"):
        jaxdet.predict(DETECTOR, write_clip(tmp_path / "b.mp4"), out=tmp_path)


def test_a_phones_rotated_video_is_upright(tmp_path):
    first, *_ = jaxdet.predict(DETECTOR, write_clip(tmp_path / "a.mp4", rotation=-90))  # clockwise
    np.testing.assert_allclose(first.detections.boxes, [[40, 0, 56, 16]], atol=2)


def test_an_invalid_video_does_not_affect_the_others_and_playlists_are_not_followed(tmp_path):
    write_clip(tmp_path / "b.mp4")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile b.mp4\n")
    with pytest.raises(jaxdet.JaxdetError, match=r"a\.mp4: cannot be read as a video"):
        jaxdet.predict(DETECTOR, tmp_path)
    assert len(jaxdet.predict(DETECTOR, tmp_path, skip_invalid=True)) == len(MILLISECONDS)


def test_a_dropped_stream_is_reconnected_and_its_password_redacted(tmp_path, monkeypatch, capsys):
    clip = write_clip(io.BytesIO(), "mpegts").getvalue()

    class Drops(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + clip)

    monkeypatch.setattr(camera, "RETRY_SECONDS", 0.01)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Drops) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://me:s3cret@127.0.0.1:{server.server_port}/live?key=s3cret"
        with contextlib.closing(jaxdet.predict_each(DETECTOR, address, out=tmp_path)) as iterator:
            detections = list(itertools.islice(iterator, len(MILLISECONDS) + 1))
        server.shutdown()
    assert len(list(read_video(detections[0].drawn))) == len(detections)
    stderr = capsys.readouterr().err
    assert "camera offline" in stderr
    assert "back online" in stderr
    assert "s3cret" not in stderr + str(detections) + (tmp_path / "predictions.jsonl").read_text()


def read_sources(output_directory):
    lines = (output_directory / "predictions.jsonl").read_text().splitlines()
    return [json.loads(line)["source"] for line in lines]


def test_a_source_replaces_only_its_own_results(tmp_path, monkeypatch):
    for name, left in [("first", 0), ("second", 80), ("first", 0)]:
        save_image(tmp_path / name / "a.png", left)
        monkeypatch.chdir(tmp_path / name)
        jaxdet.predict(DETECTOR, "a.png", tmp_path / name / "a.png", out=tmp_path / "out")
    assert read_sources(tmp_path / "out") == [str(tmp_path / "second/a.png"), "a.png"]
    for name, x in [("a.jpg", 20), ("a-2.jpg", 100)]:
        assert Image.open(tmp_path / "out" / name).getpixel((x, 56))[0] > 200


def test_an_interrupted_or_failed_rerun_keeps_the_earlier_results(tmp_path):
    video = write_clip(tmp_path / "a.mp4")
    drawn = jaxdet.predict(DETECTOR, video, out=tmp_path / "out")[0].drawn
    with contextlib.closing(jaxdet.predict_each(DETECTOR, video, out=tmp_path / "out")) as iterator:
        next(iterator)
    video.write_bytes(b"\0" * 99)
    jaxdet.predict(DETECTOR, video, out=tmp_path / "out", skip_invalid=True)
    assert len(read_sources(tmp_path / "out")) == len(list(read_video(drawn))) == len(MILLISECONDS)


@pytest.mark.parametrize("text", ["my notes\n", '{"label": 1}\n', "[1]"])
def test_a_users_own_predictions_file_is_kept(tmp_path, text):
    save_image(tmp_path / "in/a.png")
    (tmp_path / "predictions.jsonl").write_text(text)
    with pytest.raises(jaxdet.JaxdetError, match=r"predictions\.jsonl, line 1"):
        jaxdet.predict(DETECTOR, tmp_path / "in", out=tmp_path)
    assert (tmp_path / "predictions.jsonl").read_text() == text


def test_a_second_writer_is_refused_and_the_first_loses_nothing(tmp_path):
    video = write_clip(tmp_path / "a.mp4")
    first = jaxdet.predict_each(DETECTOR, video, out=tmp_path / "out")
    next(first)
    with pytest.raises(jaxdet.JaxdetError, match="in use by another predict"):
        jaxdet.predict(DETECTOR, write_clip(tmp_path / "b.mp4"), out=tmp_path / "out")
    list(first)
    assert read_sources(tmp_path / "out") == [str(video)] * len(MILLISECONDS)


def test_a_directory_is_read_by_content_and_skipped_files_are_named(tmp_path, capsys):
    write_clip(str(tmp_path / "recording.bin"), "flv")
    save_image(tmp_path / "no suffix")
    save_image(tmp_path / os.fsdecode(b"caf\xe9.png"))
    save_image(tmp_path / ".hidden.png")
    (tmp_path / "export.xyz").write_bytes(bytes(range(256)))
    (tmp_path / "labels.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    predictions = jaxdet.predict(DETECTOR, tmp_path, out=tmp_path / "out")
    assert len(predictions) == 2 + len(MILLISECONDS)
    log = capsys.readouterr().err
    assert "export.xyz" in log
    assert ".hidden.png" in log
    assert "labels.txt" not in log


def test_a_mistyped_address_does_not_show_its_password():
    with pytest.raises(jaxdet.JaxdetError, match=r"^rtps://overpass/a_: not an rtsp"):
        jaxdet.predict(DETECTOR, "rtps://me:s3@cret@overpass/a_password=s3cret")
