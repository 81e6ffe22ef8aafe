"""The commands that work on a dataset alone."""

from pathlib import Path
from typing import Annotated

import tyro

from jaxdet.api import data as api
from jaxdet.cli import printing
from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError

Data = Annotated[str, tyro.conf.arg(metavar="DATA")]


def check(data: Data, /, *, out: Path | None = None, json: bool = False) -> None:
    """Count a dataset's images and labels, and list its problems.

    Args:
        data: A dataset's directory or zip, its data.yaml or annotation file, or tfds://NAME.
        out: A directory for a contact sheet, a plot, and pairs of recurring images.
        json: Print the counts and every problem as JSON.
    """
    result = api.check(data, out=out)
    printing.print_dataset_report(result, json)
    if not result.trainable:
        raise JaxdetError(
            f"this would stop training: {next(p for p in result.problems if p.stops)}"
        )
    logger.info(f"The images are in {out}." if out else "For images, pass --out with a directory.")


def convert(data: Data, /, *, out: str, skip_invalid: bool = False) -> None:
    """Write a dataset in the format of TensorFlow Datasets.

    Args:
        data: A dataset's directory or zip, or its data.yaml or annotation file.
        out: Its new name, such as tfds://my_site.
        skip_invalid: Go on without the images that cannot be used, and list them.
    """
    logger.info(f"{out} is in {api.convert(data, out=out, skip_invalid=skip_invalid)}.")
