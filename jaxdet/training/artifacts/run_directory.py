"""The run directory's layout, lock and metadata files."""

import contextlib
import datetime
import json
import os
import platform
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from jaxdet.core.errors import FileError, JaxdetError, format_bullets
from jaxdet.io.files import lock_directory, read_json, write_atomically, write_csv, write_json
from jaxdet.models.weights.file import BEST
from jaxdet.runtime.devices import describe_hardware
from jaxdet.training.artifacts.backup import restore_backup
from jaxdet.training.artifacts.checkpoints import has_checkpoint
from jaxdet.training.artifacts.fingerprint import RunFingerprint
from jaxdet.training.callbacks import Callback
from jaxdet.training.data.images import Fingerprint

FORMAT = 1
_PACKAGES = ("jaxdet", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


@dataclass(frozen=True)
class OutputOptions:
    """Optional outputs. They do not affect training, so they may differ at each start."""

    backup: Path | None = None
    tensorboard: bool = False
    callbacks: Sequence[Callback] = ()


class RunDirectory:
    def __init__(self, path: Path, options: OutputOptions | None = None) -> None:
        self.path = path
        self.options = options or OutputOptions()
        self.held_out = path / "held-out.txt"
        self.record = path / "run.json"
        self.inputs = path / "inputs.json"
        self.config = path / "config.yaml"
        self.transfer = path / "starting-weights.json"
        self.metrics = path / "metrics.csv"
        self.steps = path / "steps.csv"
        self.curves = path / "curves.png"
        self.batch = path / "batch.jpg"
        self.best = path / BEST
        self.last = path / "last.safetensors"
        self.checkpoints = path / "checkpoints"

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Make this process the only writer. The system frees the lock if the process dies."""
        with lock_directory(self.path, f"in use by another training{self._describe_lock_holder()}"):
            self._refuse_to_overwrite()
            if self.options.backup and not has_checkpoint(self.checkpoints):
                restore_backup(self.options.backup, self.path)
            for partial in self.path.glob(".*.partial"):  # left by a killed run
                partial.unlink()
            yield

    def reconcile_settings(self, fingerprint: RunFingerprint) -> dict[str, Any]:
        """Return the settings to train with: the stored ones if the run has begun and is the same.

        A run that never reached a checkpoint has nothing to lose, so it may start again changed.
        """
        if not has_checkpoint(self.checkpoints):
            write_json(self.record, {"format": FORMAT, "starts": []})
            write_atomically(self.inputs, json.dumps(asdict(fingerprint)))
            write_atomically(self.config, yaml.safe_dump(fingerprint.resolved, sort_keys=False))
            self.transfer.unlink(missing_ok=True)
            return fingerprint.resolved
        stored = RunFingerprint(**read_json(self.inputs))
        if changes := stored.list_differences(fingerprint):
            raise JaxdetError(
                f"{self.path} holds a different run:{format_bullets(changes)}\n"
                f"Undo that to resume it, or "
                f"choose another --out. To build on it, add --weights {self.path}."
            )
        return stored.merge_locations(fingerprint)

    def read_architecture(self) -> str | None:
        """Return the architecture of the run to resume, if there is one."""
        has_started = self.inputs.exists() and has_checkpoint(self.checkpoints)
        return read_json(self.inputs)["resolved"]["model"] if has_started else None

    def read_image_checksums(self) -> dict[str, Fingerprint] | None:
        """Return each split's images in the run to resume, if there is one."""
        has_started = self.inputs.exists() and has_checkpoint(self.checkpoints)
        return read_json(self.inputs)["pictures"] if has_started else None

    def log_start(self, step: int, devices: Sequence[Any]) -> None:
        record = read_json(self.record)
        versions = {name: _get_version(name) for name in _PACKAGES}
        record["starts"].append(
            {
                "time": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
                "step": step,
                "host": platform.node(),
                "pid": os.getpid(),
                "devices": [f"{device.platform}: {device.device_kind}" for device in devices],
                "hardware": describe_hardware(devices),
                "versions": {"python": platform.python_version()} | versions,
            }
        )
        write_json(self.record, record)

    def write_transfer(self, report: dict[str, list[str]]) -> None:
        write_json(self.transfer, report)

    def write_metrics(self, history: list[dict[str, float]]) -> None:
        write_csv(self.metrics, history)

    def read_hardware(self) -> list[str]:
        """Return each kind of hardware that the run has been started on."""
        return sorted({start["hardware"] for start in read_json(self.record)["starts"]})

    def _refuse_to_overwrite(self) -> None:
        if not self.record.exists():
            run_files = [f for f in vars(self).values() if isinstance(f, Path) and f != self.path]
        else:
            version = read_json(self.record).get("format")
            if version != FORMAT:
                raise FileError(self.record, f"run format {version}; this jaxdet reads {FORMAT}")
            run_files = [] if has_checkpoint(self.checkpoints) else [self.best, self.last]
        if existing_names := [file.name for file in run_files if file.exists()]:
            message = (
                f"holds {', '.join(existing_names)} but no run to resume; choose another --out"
            )
            raise FileError(self.path, message)

    def _describe_lock_holder(self) -> str:
        with contextlib.suppress(FileError, LookupError, TypeError):
            start = read_json(self.record)["starts"][-1]
            return f" (last started as process {start['pid']} on {start['host']})"
        return ""


def _get_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # `python train.py` in a checkout
        return "not installed"
