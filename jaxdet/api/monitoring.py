"""Monitoring a site, and the tools for its cascade."""

import datetime
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxdet.api.common import Location
from jaxdet.api.loading import load
from jaxdet.core import bundled_assets
from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError
from jaxdet.core.keypoints import COCO_KEYPOINTS
from jaxdet.data.reading import read_dataset
from jaxdet.symbols.artwork import SYMBOLS
from jaxdet.symbols.reading.decoder import StickerDecoder
from jaxdet.symbols.registry.register import Register

if TYPE_CHECKING:
    from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
    from jaxdet.monitoring.run import MonitorResult
    from jaxdet.monitoring.scoring.cascade_data import CascadeScores
    from jaxdet.monitoring.scoring.verdict_scores import VerdictScores
    from jaxdet.monitoring.site_file import SiteFile


def monitor(
    *sources: Location,
    site: Location | None = None,
    out: Location,
    camera: str | None = None,
    start: datetime.datetime | None = None,
    stop: threading.Event | None = None,
    max_fps: float | None = None,
    device: str = "auto",
    threads: int | None = None,
    skip_invalid: bool = False,
) -> "MonitorResult":
    """Judge each worker, and write the verdicts, events and a report in the directory `out`.

    Args:
        sources: images, videos and directories; or cameras, by address or by their names in the
            site file. If none is given, all of the site's cameras.
        site: the site file. Without one, the bundled model looks for helmets and vests.
        camera: the camera, and so the zones, of any source that the site file does not name.
        start: when the files were filmed; by default, when each was last changed.
        stop: cameras are watched until this is set.
        max_fps: the most frames a second to analyse of each source, instead of the site's.
        threads: the most CPU threads for each network.
        skip_invalid: list the files that cannot be read, instead of raising after the rest.
    """
    from jaxdet.monitoring.run import run_monitor
    from jaxdet.monitoring.sources.source_planning import plan_sources

    if site is None:
        logger.info("With no --site, every worker must wear a helmet and a vest.")
    site_file = read_site(bundled_assets.SITE if site is None else site)
    directory = Path(out).expanduser()
    if max_fps is not None:
        site_file = replace(site_file, site=site_file.site.override_frame_rate(max_fps))
    plan = plan_sources(sources, site_file, camera, directory)
    start_timestamp = start.timestamp() if start else None
    analyzer = open_analyzer(site_file, device, threads)
    return run_monitor(
        plan,
        site_file,
        analyzer,
        directory,
        start_timestamp,
        stop or threading.Event(),
        skip_invalid,
    )


def evaluate_cascade(
    site: Location,
    *,
    data: Location,
    split: str = "val",
    device: str = "auto",
    skip_invalid: bool = False,
) -> "CascadeScores":
    """Measure how many of the first pass's misses the cascade recovers, and its latency."""
    from jaxdet.monitoring.scoring.cascade_data import score_cascade

    analyzer = open_analyzer(read_site(site), device)
    return score_cascade(analyzer, read_dataset(data, [split]), split, skip_invalid)


def evaluate_verdicts(
    model: Location | None = None,
    *,
    data: Location,
    site: Location | None = None,
    split: str = "val",
    classes: Mapping[str, Any] | None = None,
    image_size: int | None = None,
    tile: int | None = None,
    device: str = "auto",
    skip_invalid: bool = False,
) -> "VerdictScores":
    """Count the monitor's right and wrong verdicts on labelled workers, by their height.

    Args:
        model, image_size, tile: replace the site's own.
        data: has a box of each person, with a class such as `helmet_on` or `helmet_off`; or else
            boxes of people and items, with the model's classes.
        site: the site file. Without one, a helmet and a vest are required.
        classes: changes to the dataset's classes, as for `train`.
    """
    from jaxdet.data.class_mapping import validate_classes
    from jaxdet.monitoring.scoring.verdict_scores import score_verdicts

    site_file = read_site(bundled_assets.SITE if site is None else site)
    model_path = model and str(bundled_assets.resolve_model_path(model).absolute())
    overrides = {"model": model_path, "image_size": image_size, "tile": tile}
    overrides = {key: value for key, value in overrides.items() if value}
    overrides |= {"large_image_size": None} if image_size else {}
    site_file = replace(site_file, site=site_file.site.model_copy(update=overrides))
    dataset = validate_classes(classes or {}).apply(read_dataset(data, [split]))
    return score_verdicts(open_analyzer(site_file, device), dataset, split, skip_invalid)


def write_crops(
    site: Location,
    *,
    data: Location,
    out: Location,
    device: str = "auto",
    skip_invalid: bool = False,
) -> Path:
    """Write a dataset that adds the cascade's crops to train, and return its `data.yaml`."""
    from jaxdet.monitoring.scoring import cascade_data

    analyzer = open_analyzer(read_site(site), device)
    dataset = read_dataset(data, ["train", "val"])
    return cascade_data.write_crops(analyzer, dataset, Path(out).expanduser(), skip_invalid)


def write_verifier_crops(
    site: Location | None = None,
    *,
    data: Location,
    out: Location,
    device: str = "auto",
    skip_invalid: bool = False,
) -> Path:
    """Write the crops that the site's verifier would see, and return their `data.yaml`."""
    from jaxdet.monitoring.verification.dataset import write_verifier_dataset

    analyzer = open_analyzer(read_site(bundled_assets.SITE if site is None else site), device)
    dataset = read_dataset(data, ["train", "val"])
    return write_verifier_dataset(analyzer, dataset, Path(out).expanduser(), skip_invalid)


def read_site(site: Location) -> "SiteFile":
    from jaxdet.monitoring.site_file import SiteFile

    return SiteFile.read(Path(site).expanduser())


def open_analyzer(
    site_file: "SiteFile", device: str, threads: int | None = None
) -> "FrameAnalyzer":
    from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
    from jaxdet.monitoring.analysis.identification import Identifier

    site = site_file.site
    pose_detector = None
    verifier = None
    min_confidence = FrameAnalyzer.get_min_confidence(site)
    path = site_file.resolve_model_path(site.model)
    load_model = partial(
        load, confidence=min_confidence, tile=site.tile, device=device, threads=threads
    )
    detector = load_model(path, image_size=site.image_size, runtime=site.runtime)
    site = site_file.match_classes(detector.names)
    if site.pose_model:
        pose_detector = load_model(site_file.resolve_path(site.pose_model))
        if (count := pose_detector.backend.keypoints) != COCO_KEYPOINTS:
            message = f"'pose_model' must have COCO's {COCO_KEYPOINTS} keypoints, not {count}"
            raise site_file.file.create_error(("pose_model",), message)
    if site.verifier:
        verifier = load_model(site_file.resolve_model_path(site.verifier), runtime=site.runtime)
        site_file.check_verifier(verifier.names)
    analyzer = FrameAnalyzer.create(site, detector, pose_detector, verifier)
    for name in sorted(analyzer.unlearnt_items):
        if missing_classes := site.require[name].missing:
            classes = " or ".join(missing_classes)
            logger.info(f"'{name}' is reported missing only where the model detects {classes}.")
        else:
            logger.warning(
                f"'{name}' is never reported missing: the model has not learnt it reliably, and "
                f"require.{name}.missing names no class."
            )
    if not site.register_file:
        return analyzer
    register = Register.read(site_file.resolve_path(site.register_file))
    reader = open_sticker_decoder(
        site_file.resolve_path(site.symbols.reader) if site.symbols.reader else None, device
    )
    identifier = Identifier(
        reader, register, site.symbols.mode, site.require[str(site.helmet)].worn
    )
    return replace(analyzer, identifier=identifier)


def open_sticker_decoder(model: Location | None, device: str) -> StickerDecoder:
    """Load the sticker model; by default the bundled one, which runs on the CPU."""
    detector = load(model, device=device) if model else load(bundled_assets.READER, device="cpu")
    if missing_names := [name for name in SYMBOLS if name not in detector.names]:
        raise JaxdetError(
            f"{model} is no reader of symbols: it lacks the class '{missing_names[0]}'"
        )
    return StickerDecoder(detector)
