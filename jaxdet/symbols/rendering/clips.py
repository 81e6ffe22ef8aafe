"""Rendered clips of one helmet, as a camera at some distance would record them."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from jaxdet.io.image_io import Rgb
from jaxdet.symbols.rendering.helmet import Helmet, Pose, View
from jaxdet.symbols.rendering.optics import Optics

SECONDS = 2
RATE = 25
MAX_YAW = 30  # degrees
_CODEC = {"preset": "veryfast", "crf": "23"}


def render_clip(rng: np.random.Generator, helmet: Helmet, optics: Optics) -> list[View]:
    """Render a clip in which the head turns, nods and translates slightly."""
    times = np.arange(SECONDS * RATE)[:, None] / RATE
    sway = np.sin(2 * np.pi * (times * rng.uniform(0.2, 1, 5) + rng.random(5)))
    middle = rng.uniform(-MAX_YAW, MAX_YAW), rng.uniform(0, 20), rng.normal(0, 5)
    angles = middle + sway[:, :3] * rng.random(3) * (10, 5, 3)
    poses = np.radians(angles.clip(-MAX_YAW, MAX_YAW))
    shifts = sway[:, 3:] * optics.side / 80
    views = [
        optics.capture(rng, helmet.render_view(Pose(*pose)), shift)
        for pose, shift in zip(poses, shifts, strict=True)
    ]
    compressed = _reencode_h264([view.rgb for view in views])
    return [view._replace(rgb=rgb) for view, rgb in zip(views, compressed, strict=True)]


def _reencode_h264(frames: Sequence[Rgb]) -> Iterator[Rgb]:
    import av  # slow to import

    encoder = av.CodecContext.create("libx264", "w")
    decoder = av.CodecContext.create("h264", "r")
    encoder.height, encoder.width = frames[0].shape[:2]
    encoder.pix_fmt = "yuv420p"
    encoder.framerate = Fraction(RATE)
    encoder.options = {**_CODEC}
    encoder.thread_count = decoder.thread_count = 1
    images = (av.VideoFrame.from_ndarray(rgb, format="rgb24") for rgb in frames)
    packets = [packet for image in (*images, None) for packet in encoder.encode(image)]
    for packet in (*packets, None):
        yield from (frame.to_ndarray(format="rgb24") for frame in decoder.decode(packet))
