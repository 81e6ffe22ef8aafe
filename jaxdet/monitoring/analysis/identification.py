"""Reading the stickers on the helmets that the workers in one image wear."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxdet.core.boxes import xyxy_to_cxcywh
from jaxdet.inference.detector import Detector
from jaxdet.io.image_io import Rgb
from jaxdet.monitoring.analysis.body import Body, Box
from jaxdet.monitoring.site_config import Mode
from jaxdet.symbols.reading.accumulator import Identity, SymbolScoreAccumulator
from jaxdet.symbols.reading.decoder import (
    MIN_HELMET,
    PAPER_CONFIDENCE,
    Row,
    StickerDecoder,
    decode_paper_code,
    find_sticker_row,
)
from jaxdet.symbols.registry.register import Register


@dataclass(frozen=True)
class Identifier:
    """Identifies workers by the stickers on their helmets.

    `classes` are the site's detector's names for a helmet.
    """

    reader: StickerDecoder
    register: Register
    mode: Mode = "default"
    classes: tuple[str, ...] = ()

    def find_helmets(
        self, detector: Detector, rgb: Rgb, bodies: Sequence[Body]
    ) -> list[Box | None]:
        """Return the highest-scoring helmet on the head in each person's crop, as in the paper."""
        detector = replace(detector, tile=None, confidence=PAPER_CONFIDENCE)
        corners = [np.round(body.box).astype(int) for body in bodies]
        crops = (
            (None, detector.preprocess_image(rgb[y1 : y2 + 1, x1 : x2 + 1]))
            for x1, y1, x2, y2 in corners
        )
        helmets: list[Box | None] = []
        results = detector.stream(crops)
        for body, corner, (_, detections) in zip(bodies, corners, results, strict=True):
            boxes = detections.boxes[detections.labels.isin(self.classes)]
            boxes = boxes + np.tile(corner[:2], 2)
            region = body.locate_regions("head")[0].bounds
            centres = xyxy_to_cxcywh(boxes)[:, :2]
            worn = boxes[((centres >= region[:2]) & (centres <= region[2:])).all(axis=1)]
            helmets.append(tuple(worn[0].tolist()) if len(worn) else None)
        return helmets

    def read_stickers(
        self, rgb: Rgb, helmets: Sequence[Box | None]
    ) -> list[tuple[Row | None, Identity]]:
        """Return each helmet's sticker row, for its track, and its identity in this image."""
        readable_helmets = {
            i: box for i, box in enumerate(helmets) if box and box[2] - box[0] >= MIN_HELMET
        }
        rows: list[Row | None] = [None] * len(helmets)
        identities = [Identity()] * len(helmets)
        stickers = self.reader((rgb, box) for box in readable_helmets.values())
        has_four_sticker_codes = len(self.register.codes[4]) > 0
        for index, detections in zip(readable_helmets, stickers, strict=True):
            if self.mode == "paper":
                four_sticker_code = (
                    decode_paper_code(detections, 4) if len(self.register.codes[4]) else None
                )
                identities[index] = Identity.from_code(
                    four_sticker_code or decode_paper_code(detections), self.register
                )
            elif (row := find_sticker_row(detections, fours=has_four_sticker_codes)) is not None:
                rows[index] = row
                identities[index] = SymbolScoreAccumulator.from_row(row).decide_identity(
                    self.register
                )
        counts = Counter(identities)
        unique = (
            identity.mark_contested() if counts[identity] > 1 else identity
            for identity in identities
        )
        return list(zip(rows, unique, strict=True))
