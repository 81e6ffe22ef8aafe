"""Encoding test videos in many containers, and damaging them."""

import io
from fractions import Fraction

import av
import cv2

FRAME_RATE = 5
CODECS = {
    "mp4": "libx264", "matroska": "libx264", "mpegts": "libx264", "flv": "libx264",
    "avi": "libx264", "h264": "libx264", "hevc": "libx265", "3gp": "mpeg4", "asf": "wmv2",
    "mpeg": "libx264", "vob": "mpeg2video", "webm": "libvpx", "mjpeg": "mjpeg", "nut": "mpeg4",
}  # fmt: skip


def encode_video(images, container_format, start_seconds=0, pixel_aspect_ratio=1, **options):
    """Return the bytes of a video with B-frames, where its codec has them."""
    output = io.BytesIO()
    with av.open(output, "w", container_format) as container:
        codec_name = CODECS[container_format]
        options |= {"x265-params": "log-level=none"} if codec_name == "libx265" else {}
        stream = container.add_stream(codec_name, rate=FRAME_RATE, options=options)
        codec = stream.codec_context
        codec.height = images[0].shape[0]
        codec.width = images[0].shape[1] // pixel_aspect_ratio
        codec.pix_fmt = "yuvj420p" if codec_name == "mjpeg" else "yuv420p"
        codec.sample_aspect_ratio = Fraction(pixel_aspect_ratio)
        for index, rgb in enumerate(images, start=start_seconds * FRAME_RATE):
            frame = av.VideoFrame.from_ndarray(
                cv2.resize(rgb, (codec.width, codec.height)), "rgb24"
            )
            frame.pts = index
            frame.time_base = Fraction(1, FRAME_RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return output.getvalue()


def zero_packets(content, indices):
    """Overwrite whole packets of an MP4."""
    damaged = bytearray(content)
    with av.open(io.BytesIO(content)) as container:
        for index, packet in enumerate(container.demux(video=0)):
            if index in indices and packet.size:
                damaged[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    return bytes(damaged)
