"""The `predict` pipeline, which runs a detector on images, videos and cameras."""

import contextlib
import itertools
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxdet.core.detections import Detections
from jaxdet.core.errors import FileError
from jaxdet.core.threads import map_ahead
from jaxdet.inference.detector import Detector, Views
from jaxdet.inference.output_directory import PredictionDirectory
from jaxdet.inference.sources import Source
from jaxdet.io.drawing import draw, overlay_heatmap
from jaxdet.io.image_io import Rgb, write_image
from jaxdet.io.parallel_reading import read_images, report_errors, split_by_memory
from jaxdet.io.video.camera import Camera
from jaxdet.io.video.decoding import Frame
from jaxdet.io.video.sampling import limit_frame_rate
from jaxdet.io.video.video_file import VideoReader, VideoWriter


@dataclass(frozen=True)
class Prediction:
    """The detections in one image or frame, and the path of its drawing, if there is one.

    Attributes:
        source: a file, or a camera's address without its password.
        time: for a frame, the seconds since the first.
    """

    source: Path | str
    detections: Detections
    drawn: Path | None = None
    frame: int = 0
    time: float | None = None

    def to_json(self) -> dict[str, Any]:
        time = {} if self.time is None else {"time": round(self.time, 3)}
        location = {"source": str(self.source), "frame": self.frame}
        return location | time | {"detections": self.detections.to_json()}


@dataclass
class Predictor:
    detector: Detector
    heatmap: bool = False
    max_fps: float | None = None
    _errors: list[FileError] = field(default_factory=list)
    _directory: PredictionDirectory | None = None

    def run(
        self, sources: Sequence[Source], output_directory: Path | None, skip_invalid: bool
    ) -> Iterator[Prediction]:
        """Yield predictions in order. A file that cannot be read is reported after the rest."""
        with contextlib.ExitStack() as stack:
            if output_directory is not None:
                self._directory = PredictionDirectory(output_directory, sources)
                stack.enter_context(self._directory)
            for is_video, group in itertools.groupby(sources, lambda source: source.is_video):
                if is_video:
                    for source in group:
                        yield from self._predict_video(source)
                    continue
                by_path = {source.path: source for source in group}
                for paths in split_by_memory(by_path):
                    yield from self._predict_images({path: by_path[path] for path in paths})
        report_errors("the sources", self._errors, skip_invalid)

    def _predict_images(self, sources: dict[Path, Source]) -> Iterator[Prediction]:
        Tag = tuple[Source, Rgb | None]

        def preprocess_image(path: Path, rgb: Rgb) -> tuple[Tag, Views]:
            return (
                sources[path],
                rgb if self._directory else None,
            ), self.detector.preprocess_image(rgb)

        def draw_image(result: tuple[Tag, Detections]) -> Prediction:
            (source, rgb), detections = result
            drawn_path = self._directory.drawn_paths[source] if self._directory else None
            if drawn_path and rgb is not None:
                write_image(drawn_path, self._draw_detections(rgb, detections))
            return Prediction(source.path, detections, drawn_path)

        results = self.detector.stream(read_images(sources, preprocess_image, self._errors))
        for prediction in map_ahead(draw_image, results):
            if self._directory:
                source = sources[Path(prediction.source)]
                self._directory.write_record(source, prediction.to_json())
                self._directory.finish_source(source)
            yield prediction

    def _predict_video(self, source: Source) -> Generator[Prediction, None, None]:
        drawn_path = self._directory.drawn_paths[source] if self._directory else None

        def preprocess_frame(frame: Frame) -> tuple[Frame, Views]:
            return frame, self.detector.preprocess_frame(frame.image)

        def draw_frame(result: tuple[Frame, Detections]) -> tuple[Frame, Detections, Rgb | None]:
            frame, detections = result
            return *result, self._draw_detections(frame.rgb, detections) if drawn_path else None

        origin = source.origin
        results: Iterator[tuple[Frame, Detections, Rgb | None]]
        if isinstance(origin, Camera):  # one at a time, since working ahead would only add latency
            frames = limit_frame_rate(origin.read_frames(), self.max_fps)
            results = (
                draw_frame(*self.detector.stream([preprocess_frame(frame)])) for frame in frames
            )
        else:
            frames = limit_frame_rate(VideoReader(origin).read_frames(self._errors), self.max_fps)
            detected = self.detector.stream(map_ahead(preprocess_frame, frames))
            results = map_ahead(draw_frame, detected) if drawn_path else map(draw_frame, detected)
        name = origin if isinstance(origin, Path) else str(origin)
        prediction = None
        with VideoWriter(drawn_path) if drawn_path else contextlib.nullcontext() as writer:
            for frame, detections, drawn in results:
                prediction = Prediction(
                    name, detections, drawn_path, frame.frame_index, frame.seconds
                )
                if writer and self._directory and drawn is not None:
                    writer.write(drawn, frame.seconds)
                    self._directory.write_record(source, prediction.to_json())
                yield prediction
        if prediction and self._directory:
            self._directory.finish_source(source)

    def _draw_detections(self, rgb: Rgb, detections: Detections) -> Rgb:
        if self.heatmap:
            rgb = overlay_heatmap(rgb, self.detector.heatmap(rgb, channels="rgb"))
        return draw(rgb, detections)
