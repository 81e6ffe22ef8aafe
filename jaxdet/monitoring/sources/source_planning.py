"""Resolving the sources of a monitor run, and the site camera that each belongs to."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxdet.core.addresses import redact_address
from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.inference.sources import Source, find_sources, get_file_id
from jaxdet.io.video.camera import Camera
from jaxdet.monitoring.site_file import SiteFile


@dataclass(frozen=True)
class SourcePlan:
    """Holds either live cameras by name, or files with the name of the camera of each, if any."""

    cameras: dict[str, Camera] = field(default_factory=dict)
    files: dict[Source, str | None] = field(default_factory=dict)
    skipped_paths: list[Path] = field(default_factory=list)


def plan_sources(
    arguments: Sequence[str | os.PathLike[str]],
    site_file: SiteFile,
    default_camera: str | None,
    output_directory: Path,
) -> SourcePlan:
    """Resolve `arguments`, which are paths, addresses or names under `cameras`.

    With no arguments, every camera of the site is a source.
    """
    site = site_file.site
    texts = list(dict.fromkeys(os.fspath(argument) for argument in arguments or list(site.cameras)))
    if not texts:
        raise JaxdetError(
            "name an image, video, directory or camera, or give 'cameras' in the site"
        )
    if default_camera is not None and site.has_camera_zones and default_camera not in site.cameras:
        raise JaxdetError(f"--camera must be one of the site's cameras: {', '.join(site.cameras)}")
    locations = _locate_cameras(site_file)
    cameras: dict[str, Camera] = {}
    paths = []
    for text in texts:
        if text in site.cameras:
            location = _locate_camera(site_file, text)
        elif Camera.is_address(text):
            location = Camera(site_file.expand_secrets(text, "cameras"))
        else:
            location = Path(text).expanduser()
        if isinstance(location, Path):
            paths.append(location)
            continue
        matches = [name for name in locations if locations[name] == location]
        # An address is redacted before ${NAME} is expanded, since that is a secret too.
        name = (
            text if text in site.cameras else [*matches, default_camera or redact_address(text)][0]
        )
        if cameras.setdefault(name, location) != location:
            raise JaxdetError(f"two cameras would be called {name}; name them under 'cameras'")
    if cameras and paths:
        raise JaxdetError("cameras never end, so they cannot be monitored together with files")
    source_list = find_sources(paths, output_directory)
    owners: dict[object, list[str]] = {}
    for name, location in locations.items():
        if isinstance(location, Path):
            owners.setdefault(get_file_id(location), []).append(name)
    files = {
        source: _find_camera(source.path, owners, texts) or default_camera
        for source in source_list.sources
    }
    return SourcePlan(cameras, files, source_list.skipped_paths)


def _locate_camera(site_file: SiteFile, name: str) -> Camera | Path:
    address = site_file.expand_secrets(site_file.site.cameras[name].url, "cameras", name)
    return Camera(address) if Camera.is_address(address) else site_file.resolve_path(address)


def _locate_cameras(site_file: SiteFile) -> dict[str, Camera | Path]:
    """Return each camera's location, omitting an unmonitored one whose secret is not set."""
    locations = {}
    for name in site_file.site.cameras:
        with contextlib.suppress(JaxdetError):
            locations[name] = _locate_camera(site_file, name)
    return locations


def _find_camera(path: Path, owners: dict[object, list[str]], arguments: list[str]) -> str | None:
    """Return the camera whose file `path` is, or whose directory most closely contains it."""
    if not owners:
        return None
    for candidate in (path, *Path(os.path.abspath(path)).parents, *path.resolve().parents):  # noqa: PTH100
        if names := owners.get(get_file_id(candidate)):
            names = [name for name in names if name in arguments] or names
            if len(names) > 1:
                raise FileError(path, f"belongs to the cameras {' and '.join(names)}; name one")
            return names[0]
    return None
