"""The public functions for reviewing events, adapting a model and sampling footage."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jaxdet.api.common import Location, require_jax
from jaxdet.api.loading import load
from jaxdet.core import bundled_assets
from jaxdet.core.errors import JaxdetError
from jaxdet.inference.detector import Detector
from jaxdet.inference.sources import find_sources

if TYPE_CHECKING:
    from jaxdet.adaptation.run import AdaptationResult

MAX_SAMPLE_COUNT = 10_000


def review(
    directory: Location,
    *,
    port: int | None = None,
    host: str = "127.0.0.1",
    allow_hosts: Sequence[str] = (),
    on_ready: Callable[[str], object] = print,
    stop: threading.Event | None = None,
) -> None:
    """Serve a monitor's directory as a web application, until Ctrl-C or until `stop` is set.

    Args:
        port: by default 8765, or any free one if that is in use.
        allow_hosts: DNS names that requests may use, besides localhost and IP addresses.
        on_ready: is called with the URL, which holds the access token.
    """
    from jaxdet.reviewing.server import serve_directory  # Starlette is slow to import

    serve_directory(Path(directory).expanduser(), host, port, allow_hosts, on_ready, stop)


def adapt(
    directory: Location,
    *,
    out: Location,
    site: Location | None = None,
    weights: Location | None = None,
    device: str = "auto",
) -> "AdaptationResult":
    """Fine-tune a site's model on its reviews, and compare old and new on held-out ones.

    Args:
        directory: a monitor's directory, or a copy of it.
        site: the site file; by default, the settings that the monitor last ran with.
        weights: the model to start from; by default, the site's.
    """
    require_jax()
    from jaxdet.adaptation.run import adapt_model
    from jaxdet.api.monitoring import read_site

    return adapt_model(
        Path(directory).expanduser(),
        Path(out).expanduser(),
        None if site is None else read_site(site),
        None if weights is None else bundled_assets.resolve_model_path(weights),
        device,
    )


def sample(
    *sources: Location,
    out: Location,
    model: Location | Detector = bundled_assets.MODEL_NAME,
    count: int = 200,
    device: str = "auto",
    skip_invalid: bool = False,
) -> Path:
    """Pick varied and uncertain frames, and write them as a model-labelled dataset.

    Returns its `data.yaml`.

    Args:
        sources: images, videos and directories.
        count: the most frames to pick.
    """
    from jaxdet.labelling.run import sample_footage

    if not sources:
        raise JaxdetError("name at least one image, video or directory")
    if not 1 <= count <= MAX_SAMPLE_COUNT:
        raise JaxdetError(f"count must be from 1 to {MAX_SAMPLE_COUNT:,}, not {count}")
    directory = Path(out).expanduser()
    files = find_sources([Path(source).expanduser() for source in sources], directory).sources
    detector = model if isinstance(model, Detector) else load(model, device=device)
    return sample_footage(files, detector, count, directory, skip_invalid)
