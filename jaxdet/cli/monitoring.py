"""The commands that work from a site file."""

import datetime
import signal
import threading
from pathlib import Path
from typing import Annotated

import tyro

from jaxdet.api import monitoring
from jaxdet.cli import monitor_printing
from jaxdet.cli.arguments import Device, ModelCode, register_model_code
from jaxdet.core.console import logger

SitePath = Annotated[Path, tyro.conf.arg(metavar="SITE")]


def monitor(
    sources: Annotated[tuple[str, ...], tyro.conf.arg(metavar="SOURCE...")] = (),
    /,
    *,
    site: Path | None = None,
    out: Path,
    camera: str | None = None,
    start: datetime.datetime | None = None,
    max_fps: float | None = None,
    device: Device = "auto",
    threads: int | None = None,
    model_code: ModelCode = None,
    skip_invalid: bool = False,
    json: bool = False,
) -> None:
    """Say who lacks what, in images, videos or live cameras. Ctrl-C ends the last.

    Args:
        sources: Files and directories; or cameras, by address or name. Unless set, the site's own.
        site: The site file. Unless set, the bundled model looks for helmets and vests.
        out: The directory for the verdicts, the events and the report.
        camera: The camera, and so the zones, of any source that the site file does not name.
        start: When the files were filmed. Unless set, when each was last changed.
        max_fps: The most frames a second to analyse of each source, instead of the site's.
        device: Where to run.
        threads: The most CPU threads for each network. Unless set, one for each core.
        model_code: The code of your own architecture, which its weights need.
        skip_invalid: Only list the files that cannot be read, and exit with 0.
        json: Print the events and the totals as JSON.
    """
    register_model_code(model_code)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # a service stops like Ctrl-C
    result = monitoring.monitor(
        *sources,
        site=site,
        out=out,
        camera=camera,
        start=start,
        max_fps=max_fps,
        device=device,
        threads=threads,
        skip_invalid=skip_invalid,
    )
    monitor_printing.print_monitor_result(result, json)


def evaluate_cascade(
    site: SitePath,
    /,
    *,
    data: str,
    split: str = "val",
    device: Device = "auto",
    model_code: ModelCode = None,
    skip_invalid: bool = False,
    json: bool = False,
) -> None:
    """Score the cascade: the misses that it recovers, its false detections, and its time.

    Args:
        site: The site file.
        data: A dataset's directory or zip, its data.yaml or annotation file, or tfds://NAME.
        split: train, val, test or all.
        device: Where to run.
        model_code: The code of your own architecture, which its weights need.
        skip_invalid: Go on without the images that cannot be used, and list them.
        json: Print the scores as JSON.
    """
    register_model_code(model_code)
    scores = monitoring.evaluate_cascade(
        site, data=data, split=split, device=device, skip_invalid=skip_invalid
    )
    monitor_printing.print_cascade_scores(scores, json)


def write_crops(
    site: SitePath,
    /,
    *,
    data: str,
    out: Path,
    device: Device = "auto",
    model_code: ModelCode = None,
    skip_invalid: bool = False,
) -> None:
    """Write a dataset that adds the cascade's crops to train, so that a model learns their scale.

    Args:
        site: The site file.
        data: A dataset's directory or zip, its data.yaml or annotation file, or tfds://NAME.
        out: A new directory.
        device: Where to run.
        model_code: The code of your own architecture, which its weights need.
        skip_invalid: Go on without the images that cannot be used, and list them.
    """
    register_model_code(model_code)
    dataset_path = monitoring.write_crops(
        site, data=data, out=out, device=device, skip_invalid=skip_invalid
    )
    logger.info(
        f"Fine-tune on it with: jaxdet train --weights MODEL --data {dataset_path} --out RUN"
    )


def write_verifier_crops(
    *,
    data: str,
    out: Path,
    site: Path | None = None,
    device: Device = "auto",
    model_code: ModelCode = None,
    skip_invalid: bool = False,
) -> None:
    """Write the crops that a site's verifier would see in labelled images, to train it on them.

    Args:
        data: A dataset's directory or zip, its data.yaml or annotation file, or tfds://NAME.
        out: A new directory.
        site: The site file. Without one, heads and torsos are cropped for the bundled verifier.
        device: Where to run.
        model_code: The code of your own architecture, which its weights need.
        skip_invalid: Go on without the images that cannot be used, and list them.
    """
    register_model_code(model_code)
    dataset_path = monitoring.write_verifier_crops(
        site, data=data, out=out, device=device, skip_invalid=skip_invalid
    )
    logger.info(
        f"Fine-tune with: jaxdet train --weights ppe-verifier --data {dataset_path} --out RUN"
    )
