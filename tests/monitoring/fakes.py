"""A detector that finds objects by their colour, and footage for it."""

import csv
import json

import cv2
import numpy as np

from jaxdet.io.video.video_file import VideoWriter

SITE = (
    "model: m\nperson: person\nmin_seconds: 0.2\nrequire:\n  helmet: {worn: helmet, part: head}\n"
)


class ColourBackend:
    """Anything with blue in it is a person, and anything with red a helmet, if 6 pixels wide."""

    batch_size = 1
    concurrency = 3
    keypoints = 0
    needs_nms = True

    def __call__(self, images, confidence):
        rows = [[0] * 6]
        for index, channel in enumerate((2, 0)):
            blobs = cv2.connectedComponentsWithStats(np.uint8(images[0, ..., channel] > 180))[2]
            rows += [[x, y, x + w, y + h, 0.9, index] for x, y, w, h, _ in blobs[1:] if w >= 6]
        return np.float32([rows])


def draw_worker(helmet, shade=0):
    rgb = np.full((128, 128, 3), shade, np.uint8)
    rgb[16:112, 44:84] = (0, 0, 255)
    rgb[16:30, 54:74, 0] = 255 * helmet
    return rgb


def write_video(path, frames, interval=0.1):
    with VideoWriter(path) as writer:
        for index, rgb in enumerate(frames):
            writer.write(rgb, index * interval)
    return path


def read_records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_events(output_directory):
    return list(csv.DictReader((output_directory / "events.csv").read_text().splitlines()))
