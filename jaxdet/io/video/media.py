"""Recognizing images and videos by their content."""

import contextlib
import itertools
from pathlib import Path
from typing import Literal, NamedTuple

from PIL import Image

from jaxdet.core.errors import FileError
from jaxdet.io import image_io
from jaxdet.io.video.containers import find_video_streams, get_declared_seconds, open_container

# A file with one of these suffixes is a video even if it does not open, so that it is an error.
VIDEO_SUFFIXES = {
    ".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts",
    ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv",
    ".ts", ".vob", ".webm", ".wmv",
}  # fmt: skip
_ANIMATION_SUFFIXES = {".gif", ".png", ".webp"}
_PLAYLIST_SIGNATURES = (b"#EXTM3U", b"ffconcat")
_TEXT_SAMPLE_SIZE = 4096


class MediaInfo(NamedTuple):
    """The result of `probe_media`.

    `kind` is `text` for a file that cannot be media, and `unknown` for one that could be.
    """

    kind: Literal["image", "video", "text", "unknown"]
    declared_seconds: float | None = None


def probe_media(path: Path) -> MediaInfo:
    suffix = path.suffix.lower()
    if suffix in image_io.SUFFIXES and not (suffix in _ANIMATION_SUFFIXES and _is_animated(path)):
        return MediaInfo("image")
    is_named_as_video = suffix in VIDEO_SUFFIXES or suffix in _ANIMATION_SUFFIXES
    if path.is_file():
        if not is_named_as_video and _is_text(path):
            return MediaInfo("text")
        if video := _probe_video(path):
            return video
        with contextlib.suppress(FileError):
            image_io.read_upright_size(path)
            return MediaInfo("image")
    return MediaInfo("video" if is_named_as_video else "unknown")


def _probe_video(path: Path) -> MediaInfo | None:
    """Probe with FFmpeg.

    It also opens still images, so a video is what has more than one packet.
    """
    import av  # slow to import

    with contextlib.suppress(av.FFmpegError, OSError), open_container(path) as container:
        for stream in find_video_streams(container)[:1]:
            packets = (packet for packet in container.demux(stream) if packet.size)
            if len(list(itertools.islice(packets, 2))) == 2:
                return MediaInfo("video", get_declared_seconds(container, stream))
    return None


def _is_animated(path: Path) -> bool:
    with contextlib.suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        return image.format in ("GIF", "PNG", "WEBP") and getattr(image, "is_animated", False)
    return False


def _is_text(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        sample = file.read(_TEXT_SAMPLE_SIZE)
        is_media = sample.startswith((*_PLAYLIST_SIGNATURES, b"YUV4MPEG"))
        return not is_media and min(sample, default=32) >= ord("\t")
    return False
