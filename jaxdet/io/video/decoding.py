"""Decoding an open container into frames, and accounting for those that are lost."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxdet.io.image_io import Rgb
from jaxdet.io.video.containers import find_video_streams, get_declared_seconds, has_partial_packet
from jaxdet.io.video.decoded_image import DecodedImage
from jaxdet.io.video.timeline import TimedItem, Timeline

DEFAULT_FRAME_RATE = 25
MAX_JITTER = 1.5  # frame intervals
# A file is truncated if it ends this much before its declared duration.
MIN_MISSING_SECONDS = 0.3
MIN_MISSING_INTERVALS = 0.9


class Frame(NamedTuple):
    """One frame of a video or a camera.

    Attributes:
        frame_index: the index in the source, counting frames that could not be decoded.
        seconds: since the start of the source.
        interval: the source's usual seconds per frame; 0 if unknown.
        follows_damage: whether the frame before it could not be decoded.
    """

    frame_index: int
    seconds: float
    image: DecodedImage
    interval: float = 0.0
    follows_damage: bool = False

    @property
    def rgb(self) -> Rgb:
        return self.image.rgb


class VideoDecoder:
    """Decodes one video stream. Its attributes are final once `read_frames` is exhausted.

    Attributes:
        declared_seconds: the duration in the header, if it has one.
        truncated_at: if the source ends early, the seconds at which it should have ended.
    """

    def __init__(self, container: Any) -> None:
        streams = find_video_streams(container)
        if not streams:
            raise OSError(0, "it has no video stream")
        self._container = container
        self._stream = streams[0]
        self._codec = self._stream.codec_context
        if self._codec is None:
            raise OSError(0, "FFmpeg has no decoder for its video stream")
        # With frame threads, a damaged packet near the end silently loses the frames after it.
        self._codec.thread_type = "SLICE"
        overrides_codec = self._stream.sample_aspect_ratio != self._codec.sample_aspect_ratio
        self._container_aspect_ratio = self._stream.sample_aspect_ratio if overrides_codec else None
        self._has_damage = False
        self._ended_in_damage = False
        self._last_packet_seconds = 0.0
        self.stream_count = len(streams)
        self.declared_seconds = get_declared_seconds(container, self._stream)
        self.damaged_indices: list[int] = []
        self.truncated_at: float | None = None

    def read_frames(self) -> Iterator[Frame]:
        """Yield every frame that decodes, with strictly increasing times."""
        timeline = Timeline(1 / float(self._stream.guessed_rate or DEFAULT_FRAME_RATE))
        follows_damage = False
        seconds = previous_seconds = 0.0
        for index, (seconds, decoded) in enumerate(timeline.assign_times(self._decode_packets())):
            # After damage, a decoder may drop further frames without an error.
            is_late = seconds - previous_seconds > MAX_JITTER * timeline.interval
            follows_damage |= self._has_damage and is_late
            previous_seconds = seconds
            if decoded is None:
                self.damaged_indices.append(index)
            else:
                yield Frame(
                    index, seconds, DecodedImage(*decoded), timeline.interval, follows_damage
                )
            follows_damage = decoded is None
        end = seconds + max(timeline.interval, self._last_packet_seconds)
        tolerance = MIN_MISSING_INTERVALS * timeline.interval
        if not self._has_damage:
            tolerance = max(tolerance, MIN_MISSING_SECONDS)
        if self.declared_seconds and self.declared_seconds - end > tolerance:
            self.truncated_at = self.declared_seconds
        elif follows_damage or self._ended_in_damage or has_partial_packet(self._container):
            self.truncated_at = end

    def read_images(self) -> Iterator[DecodedImage]:
        """Yield each frame as soon as it is decoded, for a live source that is timed on arrival."""
        return (DecodedImage(*entry.item) for entry in self._decode_packets() if entry.item)

    def _decode_packets(self) -> Iterator[TimedItem]:
        """Yield an entry for each frame. One that was lost has no item and no timestamp."""
        import av  # slow to import

        leading_timestamps: list[int] | None = []
        error_count = 0
        for packet in self._demux_packets():
            is_timed = packet is not None and packet.pts is not None and not packet.is_discard
            if is_timed and leading_timestamps is not None:
                leading_timestamps.append(packet.pts)
            try:
                frames = self._codec.decode(packet)
            except av.FFmpegError:
                error_count += 1
                self._has_damage = True
                yield TimedItem(None, False, None)
                continue
            for frame in frames:
                if leading_timestamps is not None and frame.pts is not None:
                    # A decoder skips, without an error, the packets before the first key frame.
                    skipped_count = sum(pts < frame.pts for pts in leading_timestamps)
                    for _ in range(skipped_count - error_count):
                        yield TimedItem(None, False, None)
                leading_timestamps = None
                seconds = None if frame.pts is None else float(frame.pts * self._stream.time_base)
                aspect_ratio = self._container_aspect_ratio or self._codec.sample_aspect_ratio
                yield TimedItem(seconds, bool(frame.key_frame), (frame, aspect_ratio))

    def _demux_packets(self) -> Iterator[Any]:
        """Yield the packets up to the end or a read error, then None, which flushes the decoder."""
        import av

        try:
            for packet in self._container.demux(self._stream):
                if packet.size:
                    self._ended_in_damage = packet.is_corrupt
                    self._has_damage |= packet.is_corrupt
                    self._last_packet_seconds = float((packet.duration or 0) * packet.time_base)
                    yield packet
        except (av.FFmpegError, OSError):
            self._ended_in_damage = True
        yield None
