"""Reading video files, and writing ones that browsers play."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError
from jaxdet.io.image_io import CREATOR_COMMENT, Rgb
from jaxdet.io.video.containers import open_container
from jaxdet.io.video.decoding import Frame, VideoDecoder

_TIME_BASE = Fraction(1, 1000)
_LISTED_FRAME_COUNT = 10


class VideoReader:
    """Once the frames are read, `truncated_at` is as for `VideoDecoder`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.truncated_at: float | None = None
        self.has_unread_streams = False

    def read_frames(self, errors: list[FileError]) -> Iterator[Frame]:
        """Yield each frame that decodes, and log any loss. If none does, append to `errors`."""
        import av  # slow to import

        frame = None
        try:
            with open_container(self._path) as container:
                decoder = VideoDecoder(container)
                for frame in decoder.read_frames():
                    yield frame
        except (av.FFmpegError, OSError) as error:
            if frame is None:
                errors.append(FileError(self._path, f"cannot be read as a video: {error.strerror}"))
                return
            decoder.truncated_at = max(
                decoder.declared_seconds or 0, frame.seconds + frame.interval
            )
        if frame is None:
            errors.append(FileError(self._path, "cannot be read as a video: no frame decodes"))
            return
        self.truncated_at = decoder.truncated_at
        self.has_unread_streams = decoder.stream_count > 1
        log_losses(str(self._path), decoder, frame)


def read_video(path: Path) -> Iterator[Frame]:
    """Yield frames as `VideoReader.read_frames` does, but raise `FileError` if none decodes."""
    errors: list[FileError] = []
    yield from VideoReader(path).read_frames(errors)
    if errors:
        raise errors[0]


def log_losses(name: str, decoder: VideoDecoder, last_frame: Frame) -> None:
    if indices := decoder.damaged_indices:
        index_list = ", ".join(map(str, indices[:_LISTED_FRAME_COUNT]))
        ellipsis = ", …" if len(indices) > _LISTED_FRAME_COUNT else ""
        logger.warning(
            f"{name}: dropped {len(indices):,} damaged frame(s), at frame {index_list}{ellipsis}"
        )
    if decoder.truncated_at is not None:
        logger.info(
            f"{name}: truncated; its last frame is at {last_frame.seconds:.1f} s, "
            f"of at least {decoder.truncated_at:.1f} s"
        )
    if decoder.stream_count > 1:
        logger.info(f"{name}: only the first of its {decoder.stream_count} video streams was read")


class VideoWriter(contextlib.AbstractContextManager["VideoWriter"]):
    """H.264 in MP4, marked as jaxdet's. It is in fragments, so a crash loses only the last.

    An existing file is replaced only when the writer is closed without an exception.
    """

    def __init__(self, path: Path) -> None:
        self._final_path = path
        self._path = path.with_name(f".{path.name[-200:]}.partial") if path.exists() else path
        self._tick = -1
        self._stream: Any = None

    def write(self, rgb: Rgb, seconds: float) -> None:
        import av

        self._stream = self._stream or self._open_stream(*rgb.shape[1::-1])
        frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
        self._tick = max(round(seconds / _TIME_BASE), self._tick + 1)
        frame.pts = self._tick
        frame.time_base = _TIME_BASE
        self._stream.container.mux(self._stream.encode(frame))

    def __exit__(self, error_type: object, *_: object) -> None:
        self.close(replace_existing=error_type is None)

    def close(self, replace_existing: bool = True) -> None:
        stream = self._stream
        self._stream = None
        if stream is None:
            return
        stream.container.mux(stream.encode())
        stream.container.close()
        if replace_existing:
            self._path.replace(self._final_path)
        elif self._path != self._final_path:
            self._path.unlink()

    def _open_stream(self, width: int, height: int) -> Any:
        import av

        self._path.parent.mkdir(parents=True, exist_ok=True)
        # The header is flushed at once, so that even a file cut off early carries the marker.
        fragments = {"movflags": "frag_keyframe+empty_moov+default_base_moof", "flush_packets": "1"}
        container = av.open(f"file:{self._path}", "w", "mp4", container_options=fragments)
        container.metadata["comment"] = CREATOR_COMMENT
        options = {"preset": "ultrafast", "crf": "23", "g": "50", "colorspace": "smpte170m"}
        stream: Any = container.add_stream("libx264", options=options)
        codec = stream.codec_context
        codec.width = width + width % 2  # yuv420p requires even sides
        codec.height = height + height % 2
        codec.pix_fmt = "yuv420p"
        codec.time_base = _TIME_BASE
        return stream


def is_written_by_jaxdet(path: Path) -> bool:
    import av

    with contextlib.suppress(av.FFmpegError, OSError), open_container(path) as container:
        return container.metadata.get("comment") == CREATOR_COMMENT
    return False
