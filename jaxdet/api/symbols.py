"""Helmet stickers: giving out codes, printing them, rendering them, and testing their range."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rich.progress import track

from jaxdet.api.common import Location
from jaxdet.api.monitoring import open_analyzer, open_sticker_decoder, read_site
from jaxdet.core.console import console
from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.data.reading import read_dataset
from jaxdet.io.image_io import Rgb
from jaxdet.symbols.registry import assignment
from jaxdet.symbols.registry.codes import generate_codes
from jaxdet.symbols.registry.register import LENGTHS, Entry, Register
from jaxdet.symbols.rendering import dataset as rendering
from jaxdet.symbols.rendering.photographs import cut_helmets

if TYPE_CHECKING:
    from jaxdet.monitoring.scoring.range_report import RangeReport

IMAGES = 30_000
METRES = tuple(map(float, range(5, 16)))
CLIPS = 20
WORKER_COUNT = 100  # of the register that rendered clips use, unless one is given
_FULL_FRAME = 36  # millimetres across
_MAX_IMAGE_COUNT = 10**7
_MAX_DETAIL = 2500  # pixels a metre


def assign_symbols(
    workers: Location, *, out: Location, stickers: int = 3, unprotected: bool = False
) -> Register:
    """Give a code to each worker in a CSV file who has none in the register `out`.

    Args:
        stickers: in each new code. Three serve 196 workers, and four serve 2,744.
        unprotected: when those run out, give codes that differ in only one sticker.
    """
    if stickers not in LENGTHS:
        raise JaxdetError(f"a code has 3 or 4 stickers, not {stickers}")
    return assignment.assign_codes(
        _expand_path(workers), _expand_path(out), stickers, not unprotected
    )


def print_symbols(
    register: Location,
    *,
    out: Location,
    names: Sequence[str] = (),
    paper: Literal["a4", "letter"] = "a4",
) -> Path:
    """Write a PDF of stickers for the workers with these `names` or ids, or else for all."""
    from jaxdet.symbols.registry.sheet import write_sheet  # Matplotlib is slow to import

    entries = list(Register.read(_expand_path(register)).present.values())
    path = _expand_path(out)
    if path.suffix.lower() != ".pdf":
        raise FileError(path, "the stickers are a PDF, so its name must end in .pdf")
    if unknown := set(names) - {key for entry in entries for key in (entry.name, entry.id)}:
        raise FileError(_expand_path(register), f"has no present worker called '{min(unknown)}'")
    if not entries:
        raise FileError(_expand_path(register), "all of its workers have left")
    write_sheet([e for e in entries if not names or {e.name, e.id} & set(names)], path, paper)
    return path


def render_symbols(
    out: Location,
    *,
    pictures: int = IMAGES,
    data: Location | None = None,
    helmet_class: str | None = None,
    seed: int = 0,
    skip_invalid: bool = False,
) -> Path:
    """Write a dataset to train a reader on, and return its `data.yaml`.

    Args:
        pictures: the number of images for train. Val has a fiftieth as many, and at least 20.
        data: draw the stickers on this dataset's helmets, rather than on drawn ones.
        helmet_class: their class, unless it has a usual name.
    """
    _check_range("--pictures", pictures, 1, _MAX_IMAGE_COUNT)
    _check_range("--seed", seed, 0)
    counts = {"train": pictures, "val": max(pictures // 50, 20)}
    helmets = {
        split: _load_helmet_crops(data, split, helmet_class, skip_invalid) for split in counts
    }
    return rendering.write_dataset(_expand_path(out), counts, helmets, seed)


def symbol_range(
    *,
    out: Location | None = None,
    reader: Location | None = None,
    register: Location | None = None,
    metres: Sequence[float] = METRES,
    clips: int = CLIPS,
    width: int = 3840,
    lens: float = 26,
    data: Location | None = None,
    helmet_class: str | None = None,
    filmed: Location | None = None,
    site: Location | None = None,
    seed: int = 0,
    device: str = "auto",
) -> "RangeReport":
    """Measure how often helmets are identified correctly, wrongly or not at all, by distance.

    Args:
        out: a directory for `range.json` and `range.png`.
        reader, register: by default, the bundled reader and a hundred workers.
        clips: of registered helmets at each distance. A fifth as many others are added.
        width, lens: the camera's pixels across, and its focal length on a 36 mm frame.
        data, helmet_class: draw the stickers on the helmets of this dataset's val.
        filmed: test these videos instead: a CSV with the columns file, metres and code. They are
            read with the models and register of the `site` file.
    """
    from jaxdet.monitoring.scoring.range_report import RangeReport
    from jaxdet.monitoring.scoring.range_trials import RenderedTrialConfig, read_filmed_trials

    if bool(filmed) != bool(site) or (site and (reader or register or data)):
        raise JaxdetError(
            "--filmed and --site require each other, and exclude --reader, --register and --data"
        )
    if filmed and site:
        analyzer = open_analyzer(read_site(site), device)
        if analyzer.identifier is None:
            raise FileError(_expand_path(site), "has no 'register'")
        loaded_register = analyzer.identifier.register
        trials = read_filmed_trials(_expand_path(filmed), analyzer)
    else:
        focal_length = width * lens / _FULL_FRAME
        _check_range("--clips", clips, 1)
        _check_range("--seed", seed, 0)
        _check_distances(metres, focal_length)
        entries = (
            Entry("-", code) for code in itertools.islice(generate_codes((), 3, True), WORKER_COUNT)
        )
        loaded_register = (
            Register.read(_expand_path(register)) if register else Register(tuple(entries))
        )
        if not loaded_register.present:
            raise JaxdetError("all of the register's workers have left")
        helmets = _load_helmet_crops(data, "val", helmet_class, False)
        rendered = RenderedTrialConfig(
            open_sticker_decoder(reader, device), loaded_register, focal_length, helmets, seed
        )
        trials = rendered.generate_trials(list(dict.fromkeys(metres)), clips)
    tracked_trials = track(trials, "Reading clips", console=console, transient=True)
    result = RangeReport.from_trials(list(tracked_trials), loaded_register, rendered=not filmed)
    if out is not None:
        result.write(_expand_path(out))
    return result


def _load_helmet_crops(
    data: Location | None, split: str, name: str | None, skip_invalid: bool
) -> list[Rgb]:
    return cut_helmets(read_dataset(data, [split]), split, name, skip_invalid) if data else []


def _expand_path(location: Location) -> Path:
    return Path(location).expanduser()


def _check_range(option: str, value: int, minimum: int, maximum: float = math.inf) -> None:
    if not minimum <= value <= maximum:
        bounds = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise JaxdetError(f"{option} must be {bounds}, not {value}")


def _check_distances(metres: Sequence[float], focal_length: float) -> None:
    """Raise unless a camera with `focal_length`, in pixels, can be rendered at each distance."""
    if not 0 < focal_length < math.inf:
        raise JaxdetError("--width and --lens must be positive and finite")
    min_metres = focal_length / _MAX_DETAIL
    if not metres or not all(min_metres <= distance < math.inf for distance in metres):
        raise JaxdetError(
            f"--metres must be finite and at least {min_metres:.3g} for this --width and --lens, "
            f"not {list(metres)}"
        )
