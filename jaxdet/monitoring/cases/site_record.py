"""The site settings stored in a monitor directory, which `review` and `adapt` read."""

import filecmp
import shutil
from pathlib import Path
from typing import Any

from jaxdet.core import bundled_assets
from jaxdet.monitoring.site_file import SiteFile
from jaxdet.monitoring.storage.directory import MonitorDirectory

# These may hold secrets or people's names, and have no effect on a verdict.
_PRIVATE_KEYS = {"webhook", "mqtt", "register_file", "symbols"}


def find_weights(model_path: Path) -> Path | None:
    """Return the trainable file of a model. An ONNX file's is beside it, with the same stem."""
    if model_path.is_dir():
        model_path /= "best.safetensors"
    elif model_path.suffix.lower() == ".onnx":
        model_path = model_path.with_suffix(".safetensors")
    return model_path if model_path.is_file() else None


def record_site(site_file: SiteFile, directory: MonitorDirectory, metadata: dict[str, Any]) -> None:
    """Store the site's settings in `metadata`, and a copy of its weights in `directory`."""
    site = site_file.site
    settings = site.model_dump(exclude=_PRIVATE_KEYS, exclude_none=True)
    for camera in settings["cameras"].values():
        camera["url"] = "(not recorded)"
    metadata["site"] = settings
    metadata["models"] = list(dict.fromkeys([*metadata.get("models", []), site.model]))
    for key, path_text in (("weights", site.model), ("verifier", site.verifier)):
        metadata[key] = path_text and _record_weights(site_file, path_text, directory.path / key)


def _record_weights(site_file: SiteFile, path_text: str, copy: Path) -> str | None:
    """Return a bundled model's name, or else the file name of a copy of the weights."""
    weights = find_weights(site_file.resolve_model_path(path_text))
    if path_text in bundled_assets.MODELS and weights in (None, bundled_assets.MODELS[path_text]):
        return path_text
    if weights is None:
        return None
    copy = copy.with_suffix(weights.suffix.lower())
    if not (copy.exists() and filecmp.cmp(weights, copy, shallow=False)):
        shutil.copyfile(weights, partial_path := copy.with_name(".weights.partial"))
        partial_path.replace(copy)
    return copy.name
