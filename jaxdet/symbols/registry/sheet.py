"""Stickers at true size, as a PDF."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.path import Path as Outline

from jaxdet.core.console import logger
from jaxdet.io.files import write_atomically
from jaxdet.symbols.artwork import PITCH, SIDE, format_code, get_outline
from jaxdet.symbols.registry.register import Entry

Paper = Literal["a4", "letter"]

ROWS = 4  # on a page
_CENTIMETRES = {"a4": (21.0, 29.7), "letter": (21.59, 27.94)}
_MARGIN = 1.3
_ROW_HEIGHT = 5.9
_SCALE_LENGTH = 10


def write_sheet(entries: Sequence[Entry], path: Path, paper: Paper) -> None:
    width, height = _CENTIMETRES[paper]
    encoded = io.BytesIO()
    with warnings.catch_warnings(record=True) as caught_warnings, PdfPages(encoded) as pages:
        warnings.simplefilter("always")
        for first in range(0, len(entries), ROWS):
            figure = Figure(figsize=(width / 2.54, height / 2.54))
            page = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height))
            page.set_axis_off()
            for row, entry in enumerate(entries[first : first + ROWS], start=1):
                _draw_row(page, entry, height - _MARGIN - row * _ROW_HEIGHT)
            page.plot([_MARGIN, _MARGIN + _SCALE_LENGTH], [_MARGIN] * 2, "k|-", linewidth=0.8)
            advice = f"Print at 100%: this line must be {_SCALE_LENGTH} cm. Cut along the dashes."
            page.text(_MARGIN, _MARGIN + 0.3, advice, size=8)
            pages.savefig(figure)
    if any("missing from" in str(warning.message) for warning in caught_warnings):
        logger.info(
            "The font lacks some names' letters. Find those workers by their codes, in words."
        )
    write_atomically(path, encoded.getvalue())


def _draw_row(page: Any, entry: Entry, bottom: float) -> None:
    for position, symbol in enumerate(entry.code):
        centre = _MARGIN + (position + 0.5) * PITCH, bottom + PITCH / 2
        rings = [np.vstack([ring, ring[:1]]) * SIDE / 2 + centre for ring in get_outline(symbol)]
        shape = Outline.make_compound_path(*(Outline(ring, closed=True) for ring in rings))
        page.add_artist(PathPatch(shape, facecolor="black", linewidth=0))
    dashes: Any = {"fill": False, "edgecolor": "0.6", "linestyle": "--", "linewidth": 0.5}
    page.add_artist(Rectangle((_MARGIN, bottom), len(entry.code) * PITCH, PITCH, **dashes))
    caption = f"{entry.name} ({entry.id})" if entry.id else entry.name
    size = min(11, 750 / len(caption))
    page.text(_MARGIN, bottom + PITCH + 0.55, caption, size=size, parse_math=False)
    page.text(_MARGIN, bottom + PITCH + 0.15, f"↑ This side up: {format_code(entry.code)}", size=7)
