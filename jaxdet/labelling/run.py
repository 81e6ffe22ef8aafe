"""The `sample` pipeline, which writes selected frames as a model-labelled dataset."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError
from jaxdet.core.threads import map_ahead
from jaxdet.inference.detector import Detector, Views
from jaxdet.inference.frame_sampling import SampledFrame, spread_frames
from jaxdet.inference.sources import OutputNames, Source
from jaxdet.io.files import format_path, require_empty_directory, write_atomically, write_csv
from jaxdet.io.image_io import encode_image
from jaxdet.io.parallel_reading import report_errors
from jaxdet.labelling import selection
from jaxdet.labelling.dataset import IMAGE_DIRECTORY, LabelledFrame, write_labels

CANDIDATES_PER_FRAME = 8
MAX_CANDIDATES = 20_000


def sample_footage(
    sources: Sequence[Source], detector: Detector, count: int, directory: Path, skip_invalid: bool
) -> Path:
    require_empty_directory(directory)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    errors: list[FileError] = []
    frames = spread_frames(sources, min(CANDIDATES_PER_FRAME * count, MAX_CANDIDATES), errors)
    low_threshold_detector = replace(
        detector, confidence=min(selection.MIN_CONFIDENCE, detector.confidence)
    )
    with tempfile.TemporaryDirectory(dir=directory, prefix=".") as temporary:

        def prepare_frame(job: tuple[int, SampledFrame]) -> tuple[Any, Views]:
            index, (path, frame_index, rgb) = job
            write_atomically(Path(temporary, str(index)), encode_image(rgb), durable=False)
            tag = path, frame_index, rgb.shape[1::-1], selection.compute_descriptor(rgb)
            return tag, detector.preprocess_image(rgb)

        candidates = list(
            low_threshold_detector.stream(map_ahead(prepare_frame, enumerate(frames)))
        )
        report_errors("the sources", errors, skip_invalid and bool(candidates))
        descriptors = np.stack([tag[-1] for tag, _ in candidates])
        uncertainties = np.array([selection.compute_uncertainty(x) for _, x in candidates])
        (directory / IMAGE_DIRECTORY).mkdir(parents=True)
        names = _FrameNames()
        labelled_frames = {}
        rows = []
        for index in selection.select_frames(descriptors, uncertainties, count):
            (path, frame_index, size, _), detections = candidates[index]
            name = names.allocate_name(path, frame_index)
            Path(temporary, str(index)).rename(directory / IMAGE_DIRECTORY / name)
            confident = detections[detections.scores > detector.confidence]
            labelled_frames[name] = LabelledFrame(size, confident)
            rows.append({"image": name, "source": format_path(path), "frame": frame_index})
    write_csv(directory / "sources.csv", rows)
    logger.info(f"Picked {len(rows):,} of the {len(candidates):,} frames that were examined.")
    return write_labels(labelled_frames, detector.names, directory)


class _FrameNames:
    """Names that are safe in any tool, and that sort by source and then by time."""

    def __init__(self) -> None:
        self._names = OutputNames(iter(()))
        self._stems: dict[Path, str] = {}

    def allocate_name(self, path: Path, frame_index: int | None) -> str:
        if path not in self._stems:
            stem = re.sub(r"[^\w-]+", "-", format_path(Path(path.stem)))[:50]
            self._stems[path] = self._names.allocate_name(Path(stem), lambda _: True).name
        return self._stems[path] + ("" if frame_index is None else f".{frame_index:08}") + ".jpg"
