"""`predict`'s output directory, where a source replaces only its own earlier results."""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxdet.core.errors import FileError
from jaxdet.inference.sources import OutputNames, Source
from jaxdet.io import image_io
from jaxdet.io.files import lock_directory, read_json, write_json
from jaxdet.io.json_lines import JsonLinesFile
from jaxdet.io.video import video_file
from jaxdet.io.video.camera import Camera

RESULTS_NAME = "predictions.jsonl"
MANIFEST_NAME = ".sources.json"
"""Maps each source's resolved path to its `label` in the results and its `drawn` file."""

_RECORD_PREFIX = b'{"source": '


class PredictionDirectory(contextlib.ExitStack):
    """Holds the directory's lock while it is entered.

    The records of a source that has earlier ones are staged, and replace those on exit, provided
    that `finish_source` was called for it.
    """

    def __init__(self, path: Path, sources: Sequence[Source]) -> None:
        super().__init__()
        self._path = path
        self._sources = sources
        self._results = JsonLinesFile(path / RESULTS_NAME)
        self._labels: dict[Source, str] = {}
        self._replaced_labels: set[str] = set()
        self.drawn_paths: dict[Source, Path] = {}

    def __enter__(self) -> "PredictionDirectory":
        with contextlib.ExitStack() as stack:
            stack.enter_context(lock_directory(self._path, "in use by another predict"))
            self._stored_labels = _read_labels(self._results.path)
            self._plan_outputs()
            self.push(stack.pop_all())
        self.callback(self._commit_replacements)
        return self

    def write_record(self, source: Source, record: dict[str, Any]) -> None:
        records = [record | {"source": self._labels[source]}]
        if self._has_earlier_results(source):
            self._results.stage_records(records)
        else:
            self._results.append_records(records)

    def finish_source(self, source: Source) -> None:
        if self._has_earlier_results(source):
            self._replaced_labels.add(self._labels[source])

    def _has_earlier_results(self, source: Source) -> bool:
        """Return whether `source` has replaceable results.

        A camera's cannot be recomputed, so they never are.
        """
        return isinstance(source.origin, Path) and self._labels[source] in self._stored_labels

    def _commit_replacements(self) -> None:
        with contextlib.closing(self._results):
            if self._replaced_labels:
                self._results.replace_records(lambda x: x["source"] in self._replaced_labels)

    def _plan_outputs(self) -> None:
        manifest_path = self._path / MANIFEST_NAME
        manifest = read_json(manifest_path) if manifest_path.exists() else {}
        output_names = OutputNames(entry["drawn"] for entry in manifest.values())
        used_labels = {entry["label"] for entry in manifest.values()}
        for source in self._sources:
            if isinstance(source.origin, Camera):
                label = str(source.origin)
                name = output_names.allocate_name(source.output_name, self._is_absent)
            elif entry := manifest.get(key := os.fspath(source.path.resolve())):
                label = entry["label"]
                name = Path(entry["drawn"])
            else:
                label = key if str(source.path) in used_labels else str(source.path)
                self._refuse_foreign_file(source, self._path / source.output_name)
                # Results with no manifest entry are from a version that wrote no manifest.
                is_available = bool if label in self._stored_labels else self._is_absent
                name = output_names.allocate_name(source.output_name, is_available)
                manifest[key] = {"label": label, "drawn": os.fspath(name)}
                used_labels.add(label)
            self._refuse_foreign_file(source, self._path / name)
            self._labels[source] = label
            self.drawn_paths[source] = self._path / name
        write_json(manifest_path, manifest)

    def _is_absent(self, name: Path) -> bool:
        return not (self._path / name).exists()

    def _refuse_foreign_file(self, source: Source, path: Path) -> None:
        if not path.exists() or not path.stat().st_size:
            return
        is_drawn = (
            video_file.is_written_by_jaxdet if source.is_video else image_io.is_written_by_jaxdet
        )
        if path.samefile(source.path) or not is_drawn(path):
            raise FileError(path, "would be overwritten; choose another directory with --out")


def _read_labels(path: Path) -> set[str]:
    """Return the sources that have records in `path`. Raises if `predict` did not write it."""
    labels: set[str] = set()
    if not path.exists():
        return labels
    with path.open("rb") as file:
        for line_number, line in enumerate(file, start=1):
            try:
                record = json.loads(line)
                is_own = {"source", "frame", "detections"} <= record.keys()
                labels.add(record["source"])
            except ValueError:  # as a crash truncates one
                is_own = _RECORD_PREFIX.startswith(line.rstrip()[: len(_RECORD_PREFIX)])
            except (AttributeError, KeyError, TypeError):
                is_own = False
            if not is_own:
                message = (
                    "not a record of jaxdet predict, so the file is kept; choose another --out"
                )
                raise FileError(path, message, line_number)
    return labels
