"""The commands under `jaxdet symbols`."""

from pathlib import Path
from typing import Annotated, Literal

import tyro

from jaxdet.api import symbols
from jaxdet.cli import monitor_printing
from jaxdet.cli.arguments import Device
from jaxdet.core.console import logger


def group() -> None:
    """Name workers by stickers on their helmets: assign, print, render, range."""


def assign(
    workers: Annotated[Path, tyro.conf.arg(metavar="WORKERS.csv")],
    /,
    *,
    out: Path,
    stickers: int = 3,
    unprotected: bool = False,
) -> None:
    """Give each worker a code. The same command again keeps the codes already given.

    Args:
        workers: Everyone who works at the site now, under the heading "name", with any "id".
        out: The register.
        stickers: In each new code. Three serve 196 workers, and four serve 2,744.
        unprotected: When those run out, give codes that one misread symbol can confuse.
    """
    symbols.assign_symbols(workers, out=out, stickers=stickers, unprotected=unprotected)


def print_sheet(
    register: Annotated[Path, tyro.conf.arg(metavar="REGISTER.csv")],
    /,
    *,
    out: Path,
    names: tuple[str, ...] = (),
    paper: Literal["a4", "letter"] = "a4",
) -> None:
    """Write a PDF of stickers at true size.

    Args:
        register: The register.
        out: The .pdf file.
        names: Only the workers with these names or ids.
        paper: The page size.
    """
    logger.info(
        f"Print {symbols.print_symbols(register, out=out, names=names, paper=paper)} at 100%."
    )


def render(
    *,
    out: Path,
    pictures: int = symbols.IMAGES,
    data: str | None = None,
    helmet_class: str | None = None,
    seed: int = 0,
    skip_invalid: bool = False,
) -> None:
    """Render labelled images of stickers on helmets, to train a reader on.

    Args:
        out: A new directory.
        pictures: The number of images for train. Val has a fiftieth as many.
        data: Draw the stickers on this dataset's helmets.
        helmet_class: Their class, unless it has a usual name.
        seed: Fixes the images.
        skip_invalid: Go on without the images that cannot be used, and list them.
    """
    options = {"data": data, "helmet_class": helmet_class, "skip_invalid": skip_invalid}
    dataset_path = symbols.render_symbols(out, pictures=pictures, seed=seed, **options)  # type: ignore[arg-type]
    logger.info(f"Train on it with: jaxdet train symbol-reader --data {dataset_path} --out RUN")


def measure_range(
    *,
    out: Path | None = None,
    reader: Path | None = None,
    register: Path | None = None,
    metres: tuple[float, ...] = symbols.METRES,
    clips: int = symbols.CLIPS,
    width: int = 3840,
    lens: float = 26,
    data: str | None = None,
    helmet_class: str | None = None,
    filmed: Path | None = None,
    site: Path | None = None,
    seed: int = 0,
    device: Device = "auto",
    json: bool = False,
) -> None:
    """Test how often helmets are named rightly, wrongly or not at all, at each distance.

    Args:
        out: A directory for the rates and their plot.
        reader: A model. Unless set, the bundled one.
        register: Unless set, one of a hundred workers.
        metres: The distances.
        clips: Of registered helmets at each distance. A fifth as many others are added.
        width: The camera's pixels across.
        lens: Its focal length in millimetres, as on a 36 mm frame.
        data: Draw the stickers on the helmets of this dataset's val.
        helmet_class: Their class, unless it has a usual name.
        filmed: Test your own videos instead: a CSV with the columns file, metres and code.
        site: For --filmed, a site file with a register.
        seed: Fixes the clips.
        device: Where to run.
        json: Print the rates as JSON.
    """
    options = {name: value for name, value in locals().items() if name != "json"}
    monitor_printing.print_symbol_range(symbols.symbol_range(**options), json)
