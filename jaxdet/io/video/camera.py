"""Live sources: cameras and network streams."""

import contextlib
import itertools
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jaxdet.core.addresses import get_ca_file, redact_address
from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError
from jaxdet.io.video.containers import find_video_streams
from jaxdet.io.video.decoded_image import DecodedImage
from jaxdet.io.video.decoding import Frame, VideoDecoder
from jaxdet.io.video.video_file import log_losses

TIMEOUT_SECONDS = 10.0
RETRY_SECONDS = 2.0
_ADDRESS = re.compile(r"(rtsps?|rtmps?|https?|udp|tcp)://.+|/dev/video\d+", re.IGNORECASE)
_MISTYPED_ADDRESS = re.compile(r"[a-zA-Z]{3,}:/|[^/\\]{2,}:.*@|.*\?\w+=")


@dataclass(frozen=True)
class Camera:
    """A live video source.

    `str` gives its address without the password and the query, which may hold secrets.
    """

    address: str = field(repr=False)

    @staticmethod
    def is_address(text: str) -> bool:
        """Return whether `text` is an address. Raise for a mistyped one, hiding its password."""
        matches_address = _ADDRESS.fullmatch(text) is not None
        is_mistyped = "://" in text or (_MISTYPED_ADDRESS.match(text) and not os.path.exists(text))  # noqa: PTH110
        if is_mistyped and not matches_address:
            raise JaxdetError(f"{Camera(text)}: not an rtsp, rtmp, http, udp or tcp address")
        return matches_address

    @staticmethod
    def file_name(name: str) -> str:
        return re.sub(r"\W+", "-", name).strip("-")[:100]

    def __str__(self) -> str:
        return redact_address(self.address)

    def read_frames(self) -> Iterator[Frame]:
        """Yield the newest frame on each request, and reconnect after a lost connection.

        A recording at a web address has an end, and gives every frame.
        """
        import av  # slow to import

        try:
            container = self.connect()
            if container.duration:
                with container:
                    yield from self._read_recording(container)
                return
        except (av.FFmpegError, OSError) as error:
            raise JaxdetError(f"{self}: cannot be read: {error.strerror}") from None
        arrived = threading.Event()
        with contextlib.closing(FrameGrabber(self, arrived, container)) as grabber:
            while arrived.wait():
                arrived.clear()
                if frame := grabber.take_frame():
                    yield frame

    def _read_recording(self, container: Any) -> Iterator[Frame]:
        decoder = VideoDecoder(container)
        frame = None
        for frame in decoder.read_frames():
            yield frame
        if frame is None:
            raise OSError(0, "no frame decodes")
        log_losses(str(self), decoder, frame)

    def connect(self) -> Any:
        """Return an open PyAV container."""
        import av

        input_format = "v4l2" if self.address.startswith("/dev/") else None
        options = {"rtsp_flags": "prefer_tcp", "tls_verify": "1", "ca_file": get_ca_file()}
        address = re.sub(r"^\w+", lambda scheme: scheme[0].lower(), self.address)
        container = av.open(address, format=input_format, options=options, timeout=TIMEOUT_SECONDS)
        if not find_video_streams(container):
            container.close()
            raise OSError(0, "it has no video stream")
        return container


class FrameGrabber:
    """A thread that keeps a camera's newest frame, sets `arrived` for each, and reconnects."""

    def __init__(self, camera: Camera, arrived: threading.Event, container: Any = None) -> None:
        self.offline = False
        self._camera = camera
        self._arrived = arrived
        self._closed = threading.Event()
        self._newest: deque[Frame] = deque(maxlen=1)
        threading.Thread(target=self._read_frames, args=(container,), daemon=True).start()

    def take_frame(self) -> Frame | None:
        """Return the newest frame, unless it has been taken."""
        return self._newest.pop() if self._newest else None

    def close(self) -> None:
        self._closed.set()

    def _read_images(self, container: Any) -> Iterator[DecodedImage]:
        """Yield images at real-time speed, since a recording or an HLS segment arrives faster."""
        decoder = VideoDecoder(container)
        if not container.duration and container.format.name != "hls":
            yield from decoder.read_images()
            return
        start = time.monotonic()
        for frame in decoder.read_frames():
            self._closed.wait(start + frame.seconds - time.monotonic())
            yield frame.image

    def _read_frames(self, container: Any) -> None:
        import av

        start = time.monotonic()
        frame_indices = itertools.count()
        while not self._closed.is_set():
            suppress_errors = contextlib.suppress(av.FFmpegError, OSError)
            with suppress_errors, container or self._camera.connect() as source:
                for image in self._read_images(source):
                    if self._closed.is_set():
                        return
                    if self.offline:
                        logger.info(f"{self._camera}: camera back online")
                    self.offline = False
                    self._newest.append(Frame(next(frame_indices), time.monotonic() - start, image))
                    self._arrived.set()
            if not self.offline:
                logger.info(
                    f"{self._camera}: camera offline; trying again every {RETRY_SECONDS:g} seconds"
                )
            container = None
            self.offline = True
            self._closed.wait(RETRY_SECONDS)
