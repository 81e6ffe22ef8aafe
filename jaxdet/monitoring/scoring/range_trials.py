"""The helmet paper's distance test: each clip of one helmet, read in both modes."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdet.core.boxes import compute_area
from jaxdet.core.errors import FileError
from jaxdet.core.threads import map_ahead
from jaxdet.io.image_io import Rgb
from jaxdet.io.table_file import read_table
from jaxdet.io.video.video_file import read_video
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
from jaxdet.monitoring.site_config import Mode
from jaxdet.monitoring.tracking.identity import TrackIdentityResolver
from jaxdet.symbols.artwork import SYMBOLS, Code
from jaxdet.symbols.reading.accumulator import Identity
from jaxdet.symbols.reading.decoder import Row, StickerDecoder, decode_paper_code, find_sticker_row
from jaxdet.symbols.registry.register import Register, parse_code
from jaxdet.symbols.rendering.clips import RATE, render_clip
from jaxdet.symbols.rendering.helmet import Helmet
from jaxdet.symbols.rendering.optics import Optics

UNREGISTERED_RATIO = (
    0.1  # for each registered helmet: so many without stickers, and so many unregistered
)
_STREAM = 100  # of randomness, apart from those that render training images


class Trial(NamedTuple):
    """A clip's true `code`, which is empty for no stickers, and the codes that were named.

    The paper's mode has a code for each frame, and the default one for the track. Empty is nobody.
    """

    metres: float
    code: Code
    named: dict[Mode, list[Code]]


class Frame(NamedTuple):
    seconds: float
    row: Row | None
    paper: Identity


def run_trial(metres: float, code: Code, frames: Iterable[Frame], register: Register) -> Trial:
    """Run one trial. A track that was identified wrongly in even one frame counts as wrong."""
    resolver = TrackIdentityResolver(0.0)
    paper = []
    reported = set()
    previous_seconds = -1 / RATE
    for seconds, row, identity in frames:
        resolver.add_observation(seconds, seconds - previous_seconds, False, row, register)
        reported.add(resolver.identity)
        paper.append(identity.code if identity.name else ())
        previous_seconds = seconds
    kept = [segment.identity.code for segment in resolver.finish() if segment.identity.name]
    wrong = [
        reported_identity.code
        for reported_identity in reported
        if reported_identity.name and reported_identity.code != code
    ]
    return Trial(metres, code, {"paper": paper, "default": [*wrong, *kept, ()][:1]})


@dataclass(frozen=True)
class RenderedTrialConfig:
    """Clips of helmets that are drawn, or else of stickers drawn on `photographs`."""

    reader: StickerDecoder
    register: Register
    focal_length: float
    photographs: Sequence[Rgb]
    seed: int

    def generate_trials(self, distances: Sequence[float], clips: int) -> Iterator[Trial]:
        kinds = ["registered"] * clips + ["plain", "unregistered"] * math.ceil(
            UNREGISTERED_RATIO * clips
        )
        jobs = itertools.product(distances, enumerate(kinds))
        return map_ahead(
            lambda job: run_trial(job[0], *self.render_frames(job[0], *job[1]), self.register), jobs
        )

    def render_frames(self, metres: float, index: int, kind: str) -> tuple[Code, list[Frame]]:
        rng = np.random.default_rng([self.seed, _STREAM, round(1000 * metres), index])
        registered = list(self.register.present)
        photographs = self.photographs
        code = () if kind == "plain" else registered[rng.integers(len(registered))]
        for _ in range(1000 * (kind == "unregistered")):  # every code may be taken
            code = tuple(rng.integers(len(SYMBOLS), size=len(code)).tolist())
            if code not in registered:
                break
        photograph = photographs[int(rng.integers(len(photographs)))] if photographs else None
        optics = Optics.sample(rng, metres, self.focal_length)
        views = render_clip(rng, Helmet(rng, code, photograph), optics)
        lengths = [length for length in (4, 3) if len(self.register.codes[length])]
        frames = []
        stickers = self.reader((view.rgb, view.helmet) for view in views)
        for frame_index, detections in enumerate(stickers):
            paper_code = next(
                filter(None, (decode_paper_code(detections, length) for length in lengths)), None
            )
            row = find_sticker_row(detections, fours=4 in lengths)
            frames.append(
                Frame(frame_index / RATE, row, Identity.from_code(paper_code, self.register))
            )
        return code, frames


def read_filmed_trials(listing: Path, analyzer: FrameAnalyzer) -> Iterator[Trial]:
    """Yield a trial for each video in `listing`.

    The largest worker in each frame is the subject.
    """
    assert analyzer.identifier is not None
    table = read_table(listing, ["file"])
    identifier = analyzer.identifier
    clips = []
    if absent := [column for column in ("metres", "code") if column not in table.columns]:
        raise FileError(listing, f"has no '{absent[0]}' column")
    for line, row in table.rows.items():
        try:
            metres = float(row["metres"].removesuffix("m").replace(",", "."))
            clips.append((row["file"], metres, parse_code(row["code"]) if row["code"] else ()))
        except ValueError as error:
            raise FileError(listing, str(error), line) from None
        if not (listing.parent / row["file"]).is_file():
            raise FileError(listing, f"the video '{row['file']}' was not found", line)
        if not 0 < metres < math.inf:
            raise FileError(listing, f"'metres' must be positive and finite, not {metres:g}", line)
    modes: list[Mode] = ["default", "paper"]
    analyzers = [replace(analyzer, identifier=replace(identifier, mode=mode)) for mode in modes]

    def read_frames(path: Path) -> Iterator[Frame]:
        images = ((frame.seconds, frame.rgb) for frame in read_video(path))
        for seconds, rgb, detections, poses in analyzer.run_first_pass(images):
            default_observation, paper_observation = (
                max(
                    mode_analyzer.analyze_detections(detections, poses, rgb)[0],
                    key=lambda s: (not s.is_low_confidence, compute_area(np.array(s.body.box))),
                    default=None,
                )
                for mode_analyzer in analyzers
            )
            yield Frame(
                seconds,
                default_observation.row if default_observation else None,
                (paper_observation and paper_observation.identity) or Identity(),
            )

    for file, metres, code in clips:
        yield run_trial(metres, code, read_frames(listing.parent / file), identifier.register)


def count_outcomes(trials: Iterable[Trial], mode: Mode, register: Register) -> Counter[str]:
    """Count right, wrong and unread; and for other helmets, named and unnamed."""
    outcomes = Counter[str]()
    for trial in trials:
        for code in trial.named[mode]:
            if trial.code not in register.present:
                outcomes["named" if code else "unnamed"] += 1
            elif code:
                outcomes["right" if code == trial.code else "wrong"] += 1
            else:
                outcomes["unread"] += 1
    return outcomes
