"""Opening video containers with FFmpeg, and reading their header metadata."""

import contextlib
import functools
import re
import struct
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Playlists open the files and addresses that they name, and the others render text as video.
_DENIED_FORMATS = {
    "concat", "dash", "hls", "image2", "imf", "lavfi", "rtp", "rtsp", "sap", "sdp", "vobsub",
    "webm_dash_manifest", "adf", "bin", "idf", "tty", "xbin",
}  # fmt: skip
# These declare no duration. FFmpeg's estimate is wrong if the clock restarts.
_UNDECLARED_DURATION_FORMATS = {"mpeg", "mpegts", "mpegvideo", "h264", "hevc", "m4v", "mjpeg"}
_ASF_FILE_PROPERTIES = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_TRANSPORT_PACKET_SIZES = (188, 192, 204)


@contextlib.contextmanager
def open_container(path: Path) -> Iterator[Any]:
    """Open `path` by its content. FFmpeg gets a file object and no protocol, so reads only it."""
    import av  # slow to import

    options = {
        "format_whitelist": _get_allowed_formats(),
        "protocol_whitelist": "none",
        "correct_ts_overflow": "0",  # it turns a restart of the clock into a jump of 26 hours
    }
    with path.open("rb") as file, av.open(file, "r", container_options=options) as container:
        yield container


def find_video_streams(container: Any) -> list[Any]:
    """Return the video streams, without cover art."""
    import av

    cover_art = av.stream.Disposition.attached_pic
    return [stream for stream in container.streams.video if not stream.disposition & cover_art]


def get_declared_seconds(container: Any, stream: Any) -> float | None:
    """Return the duration of `stream` according to the header, which outlasts a truncated file."""
    if container.format.name in _UNDECLARED_DURATION_FORMATS:
        return None
    if container.format.name == "avi":  # FFmpeg scales `duration` down to the file's size
        return float(stream.frames * stream.time_base) or None
    if container.format.name == "asf" and not stream.duration:  # FFmpeg drops it if truncated
        return _read_asf_seconds(Path(container.name))
    start = float((stream.start_time or 0) * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    if match := re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", "")):
        return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3]) - start
    return container.duration / 1e6 - start if container.duration else None


def has_partial_packet(container: Any) -> bool:
    """Return whether a transport stream ends in the middle of one of its fixed-size packets."""
    if container.format.name != "mpegts" or container.size <= 0:
        return False
    return all(container.size % size for size in _TRANSPORT_PACKET_SIZES)


def _read_asf_seconds(path: Path) -> float | None:
    """Read the play duration, less the preroll, from the header's File Properties Object."""
    with contextlib.suppress(OSError, ValueError, struct.error), path.open("rb") as file:
        header = file.read(1 << 16)
        offset = header.index(_ASF_FILE_PROPERTIES) + 64
        play_ticks, _, preroll_ms, flags = struct.unpack_from("<QQQI", header, offset)
        is_broadcast = flags & 1
        return None if is_broadcast else play_ticks / 1e7 - preroll_ms / 1e3
    return None


@functools.cache
def _get_allowed_formats() -> str:
    import av

    return ",".join(sorted(av.formats_available - _DENIED_FORMATS))
