"""Reading an even spread of frames from images and videos."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdet.core.errors import FileError
from jaxdet.inference.sources import Source
from jaxdet.io.image_io import Rgb
from jaxdet.io.parallel_reading import read_images
from jaxdet.io.video.sampling import limit_frame_rate
from jaxdet.io.video.video_file import VideoReader

_MAX_FRAME_RATE = 5.0  # closer frames are nearly the same
_ASSUMED_SECONDS = 60.0  # of a video that declares no duration


class SampledFrame(NamedTuple):
    """A still image, or one frame of a video.

    `frame_index` is None for a still image.
    """

    path: Path
    frame_index: int | None
    rgb: Rgb


def spread_frames(
    sources: Sequence[Source], count: int, errors: list[FileError]
) -> Iterator[SampledFrame]:
    """Yield about `count` frames, if there are so many. An image counts as a second of video."""
    paths = [source.path for source in sources if not source.is_video]
    videos = [source for source in sources if source.is_video]
    seconds = sum(video.declared_seconds or _ASSUMED_SECONDS for video in videos)
    image_count = min(len(paths), math.ceil(count * len(paths) / (len(paths) + seconds)))
    indices = np.linspace(0, len(paths), image_count, endpoint=False).astype(int)
    selected_paths = [paths[index] for index in indices]
    yield from read_images(selected_paths, lambda path, rgb: SampledFrame(path, None, rgb), errors)
    for video in videos:
        frame_rate = min(max(count - image_count, 1) / seconds, _MAX_FRAME_RATE)
        for frame in limit_frame_rate(VideoReader(video.path).read_frames(errors), frame_rate):
            yield SampledFrame(video.path, frame.frame_index, frame.rgb)
