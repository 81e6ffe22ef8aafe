"""The `review`, `adapt` and `sample` commands."""

import json as json_module
import signal
import threading
from pathlib import Path
from typing import Annotated

import tyro

from jaxdet.api import reviewing
from jaxdet.cli.arguments import Device, ModelCode, register_model_code
from jaxdet.cli.tables import print_table
from jaxdet.core import bundled_assets
from jaxdet.core.console import escape_control_characters, logger

MonitorPath = Annotated[Path, tyro.conf.arg(metavar="DIR")]

_ADVICE = {
    "new": "The new model is better. To use it, put this in the site file:",
    "old": "The new model is not better. Keep the one that you have.",
    "too few reviews": "There are too few reviews to tell which is better. Keep the old model, "
    "review more workers, and adapt again into a new --out.",
}


def review(
    directory: MonitorPath,
    /,
    *,
    port: int | None = None,
    host: str = "127.0.0.1",
    allow_host: tuple[str, ...] = (),
) -> None:
    """Review a monitor's events and verdicts in a browser. Ctrl-C ends it.

    Args:
        directory: The --out of `jaxdet monitor`, which may still be running.
        port: Unless set, 8765, or any free one if that is in use.
        host: The address to listen on. Any but the default shows the footage to the network.
        allow_host: DNS names that it may be reached by, besides localhost and IP addresses.
    """
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # a service stops like Ctrl-C
    reviewing.review(
        directory,
        port=port,
        host=host,
        allow_hosts=allow_host,
        on_ready=lambda url: print(url, flush=True),
    )


def adapt(
    directory: MonitorPath,
    /,
    *,
    out: Path,
    site: Path | None = None,
    weights: str | None = None,
    device: Device = "auto",
    model_code: ModelCode = None,
    json: bool = False,
) -> None:
    """Fine-tune a site's model on its reviews, and say whether the result is better.

    Args:
        directory: A reviewed monitor directory, or a copy of it.
        out: The directory for the new model. The same command resumes.
        site: The site file. Unless set, the settings that the monitor last ran with.
        weights: The model to start from. Unless set, the site's.
        device: Where to run.
        model_code: The code of your own architecture, which its weights need.
        json: Print the result as JSON.
    """
    register_model_code(model_code)
    result = reviewing.adapt(directory, out=out, site=site, weights=weights, device=device)
    if json:
        print(json_module.dumps(result.to_json()))
        return
    comparison = result.comparison
    rows = [["old", *comparison.old.values()], ["new", *comparison.new.values()]]
    print_table([f"{result.held_out_reviews} held-out reviews", *comparison.old], rows)
    print(f"Fixed {comparison.fixed} and broke {comparison.broken} (p = {comparison.p_value:.2g}).")
    print(_ADVICE[comparison.recommendation])
    for line in (result.site_line or "").splitlines():
        print(escape_control_characters(line))


def sample(
    sources: Annotated[list[str], tyro.conf.arg(metavar="SOURCE...")],
    /,
    *,
    out: Path,
    model: str = bundled_assets.MODEL_NAME,
    count: int = 200,
    device: Device = "auto",
    skip_invalid: bool = False,
    json: bool = False,
) -> None:
    """Pick varied and uncertain frames, pre-labelled for CVAT or Label Studio.

    Args:
        sources: Images, videos and directories.
        out: A new directory for the dataset.
        model: ppe, a run directory, a jaxdet weights file, an ONNX file or an Ultralytics .pt.
        count: The most frames to pick.
        device: Where to run.
        skip_invalid: Go on without the files that cannot be read, and list them.
        json: Print the dataset's path as JSON.
    """
    data = reviewing.sample(
        *sources, out=out, model=model, count=count, device=device, skip_invalid=skip_invalid
    )
    logger.info(f"{data} is model-labelled. Correct it in CVAT or Label Studio before training.")
    if json:
        print(json_module.dumps({"data": str(data)}))
