"""An adaptation: from a monitor's reviews to a compared, exported model."""

import contextlib
import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from jaxdet.adaptation.comparison import Comparison, compare_outcomes, evaluate_reviews
from jaxdet.adaptation.dataset import create_samples
from jaxdet.adaptation.fine_tuning import DETECTOR_RECIPE, VERIFIER_RECIPE, fine_tune_model
from jaxdet.adaptation.reviews import read_reviews, split_reviews
from jaxdet.core import bundled_assets
from jaxdet.core.console import logger
from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.core.letterbox import get_canvas_size
from jaxdet.exporting.serialization import ExportOptions
from jaxdet.exporting.targets import TARGETS
from jaxdet.exporting.writing import export_model
from jaxdet.io.files import require_empty_directory, write_json
from jaxdet.io.yaml_file import YamlFile
from jaxdet.models.backend import create_detector
from jaxdet.models.model import Model
from jaxdet.models.weights.file import read_model, write_model
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
from jaxdet.monitoring.cases.site_record import find_weights
from jaxdet.monitoring.site_config import Site
from jaxdet.monitoring.site_file import SiteFile
from jaxdet.monitoring.storage.database import MonitorDatabase
from jaxdet.monitoring.storage.directory import MonitorDirectory
from jaxdet.runtime.devices import open_devices

MIN_REVIEWS = 20


@dataclass(frozen=True)
class AdaptationResult:
    """The adapted model's files, and its comparison with the old model.

    Attributes:
        site_line: for the site file, if `comparison.recommendation` is "new". With a verifier, it
            is
            two lines.
    """

    weights: Path
    onnx: Path
    training_reviews: int
    held_out_reviews: int
    comparison: Comparison
    site_line: str | None

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"weights": str(self.weights), "onnx": str(self.onnx)}


def adapt_model(
    monitor_path: Path, out: Path, site_file: SiteFile | None, weights: Path | None, device: str
) -> AdaptationResult:
    directory = MonitorDirectory(monitor_path)
    directory.require_database()
    with contextlib.closing(MonitorDatabase(directory.database)) as database:
        metadata = database.read_metadata()
        given_site_file = site_file
        site_file = site_file or _restore_site(directory, metadata)
        find_model = partial(_find_starting_weights, directory, site_file=given_site_file)
        paths = {
            "model": weights or find_model(metadata.get("weights"), path_text=site_file.site.model)
        }
        if verifier := site_file.site.verifier:
            paths["verifier"] = find_model(metadata.get("verifier"), path_text=verifier)
        reviews = read_reviews(database, directory, site_file.site.require)
    if len(reviews) < MIN_REVIEWS:
        raise JaxdetError(
            f"too few reviews: {monitor_path} has {len(reviews)} that say worn, missing or not a "
            f"person, and whose frames are kept. At least {MIN_REVIEWS} are needed, and about 200 "
            "to tell whether a new model is better. Add some with `jaxdet review`."
        )
    require_empty_directory(out, out / "frames")
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    old = {key: read_model(path) for key, path in paths.items()}
    if not site_file.site.person:
        raise JaxdetError(
            "adapt needs a model that detects workers itself: give the site a 'person'"
        )
    site = site_file.match_classes(old["model"].names)
    create_analyzer = partial(_create_analyzer, site, open_devices(device)[0])
    training, held_out = split_reviews(reviews)
    logger.info(f"Training on {len(training):,} reviews, and holding out {len(held_out):,}.")
    frames, crops = create_samples(create_analyzer(old), training, out / "frames")
    new = dict(old)
    for key, recipe, samples, name in (
        ("model", DETECTOR_RECIPE, frames, "training"),
        ("verifier", VERIFIER_RECIPE, crops, "verifier-training"),
    ):
        if samples:
            new[key] = fine_tune_model(recipe, old[key], paths[key], samples, out / name, device)
    outcomes = (evaluate_reviews(create_analyzer(models), held_out) for models in (old, new))
    comparison = compare_outcomes(*outcomes)

    sizes = {key: model.image_size for key, model in new.items()}
    sizes["model"] = site.image_size or sizes["model"]
    files = {key: _write_and_export(new[key], sizes[key], out.absolute() / key) for key in new}
    lines = {key: str(path) for key, path in files.items()}
    site_line = yaml.safe_dump(lines, width=math.inf, allow_unicode=True).strip()
    result = AdaptationResult(
        files["model"].with_suffix(".safetensors"),
        files["model"],
        len(training),
        len(held_out),
        comparison,
        site_line if comparison.recommendation == "new" else None,
    )
    write_json(out / "adaptation.json", result.to_json())
    return result


def _restore_site(directory: MonitorDirectory, metadata: dict[str, Any]) -> SiteFile:
    if "site" not in metadata:
        raise FileError(directory.path, "records no site, and no frames; monitor the footage again")
    return SiteFile(Site.model_validate(metadata["site"]), YamlFile(directory.database, {}, {}))


def _find_starting_weights(
    directory: MonitorDirectory, recorded: str | None, site_file: SiteFile | None, path_text: str
) -> Path:
    """Return the weights that `path_text` names in `site_file`, or else the `recorded` ones."""
    if site_file and (path := find_weights(site_file.resolve_model_path(path_text))):
        return path
    if not site_file and recorded:
        return bundled_assets.MODELS.get(recorded, directory.path / Path(recorded).name)
    raise FileError(
        site_file.file.path if site_file else directory.path,
        f"the weights of '{path_text}' were not found; put them beside the ONNX file as a "
        ".safetensors of the same name, or pass the site's model with --weights",
    )


def _create_analyzer(site: Site, device: Any, models: dict[str, Model]) -> FrameAnalyzer:
    confidence = FrameAnalyzer.get_min_confidence(site)
    detector = create_detector(models["model"], device, site.image_size)
    verifier = None
    if "verifier" in models:
        verifier = replace(create_detector(models["verifier"], device), confidence=confidence)
    detector = replace(detector, confidence=confidence, tile=site.tile)
    return FrameAnalyzer.create(site, detector, verifier=verifier)


def _write_and_export(model: Model, size: int, path: Path) -> Path:
    """Write the weights and their export, as `path` with each one's suffix, and return the ONNX."""
    write_model(model, path.with_suffix(".safetensors"))
    shape = size if model.spec.exports_any_size else get_canvas_size(size)
    options = ExportOptions(TARGETS["onnxruntime"], shape, 1, "ultralytics", "float32")
    return export_model(model, options, path.with_suffix(".onnx"), None, (), False).file
