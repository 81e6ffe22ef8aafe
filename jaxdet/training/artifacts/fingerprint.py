"""The fingerprint of a run's inputs, and the differences that prevent resuming it."""

from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict

from jaxdet.training.data.images import Fingerprint

# Files are compared by content, so that they may move.
_LOCATIONS = ("data", "weights", "optimizer.factory", "loss.factory", "loss.teacher")


@dataclass(frozen=True)
class RunFingerprint:
    """The content of a run's `inputs.json`.

    Attributes:
        requested: the settings that the user gave.
        resolved: every setting, after defaults.
        weights: the checksum of the starting weights, or None for random ones.
        code: the checksum of the user's own model, loss and optimizer.
        teacher: the checksum of `loss.teacher`.
    """

    requested: dict[str, Any]
    resolved: dict[str, Any]
    classes: list[str]
    weights: int | None
    pictures: dict[str, Fingerprint]
    code: int | None = None
    teacher: int | None = None

    def list_differences(self, other: "RunFingerprint") -> list[str]:
        changes = []
        # The same request is the same run, even if the device or a release changes the defaults.
        if _list_changed_settings(self.requested, other.requested):
            # A setting that is newer than the stored run matters only if the user gives it.
            stored_settings = flatten_dict(self.resolved) | flatten_dict(other.requested)
            resolved = {
                k: v for k, v in flatten_dict(other.resolved).items() if k in stored_settings
            }
            changes += _list_changed_settings(self.resolved, unflatten_dict(resolved))
        # A release may replace the bundled model. Only distillation reads it after the first step.
        is_bundled = all(_is_bundled_model(run.resolved["weights"]) for run in (self, other))
        needs_source = not is_bundled or self.resolved["loss"].get("distillation")
        if self.weights != other.weights and needs_source:
            previous, current = (run.resolved["weights"] or "random" for run in (self, other))
            changes.append(f"the starting weights differ: were {previous}, now {current}")
        if self.code != other.code:
            changes.append("the code of the model, loss or optimizer differs")
        if self.teacher != other.teacher:
            changes.append("the weights of loss.teacher differ")
        if self.classes != other.classes:
            changes.append(f"the classes were {self.classes}, now {other.classes}")
        for split, images in self.pictures.items():
            changes += list_changed_images(split, images, other.pictures[split])
        return changes

    def merge_locations(self, other: "RunFingerprint") -> dict[str, Any]:
        """Return the stored settings, with files where they are now."""
        stored, relocated = (flatten_dict(run.resolved) for run in (self, other))
        return unflatten_dict(
            stored | {k: v for k, v in relocated.items() if ".".join(k) in _LOCATIONS}
        )


def _is_bundled_model(path: str | None) -> bool:
    """Return whether `path` is `ppe` in any installation of jaxdet, of any version."""
    parts = PureWindowsPath(path or "").parts  # which splits at either kind of separator
    return parts[-3:] in [("jaxdet", name, "ppe.safetensors") for name in ("bundled", "ready")]


def _list_changed_settings(before: dict[str, Any], other: dict[str, Any]) -> list[str]:
    before = flatten_dict(before, sep=".")
    other = flatten_dict(other, sep=".")
    return [
        f"{key} was {before.get(key, 'not set')}, now {other.get(key, 'not set')}"
        for key in before | other
        if key not in _LOCATIONS
        and _normalize_json(before.get(key)) != _normalize_json(other.get(key))
    ]


def _normalize_json(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value  # as it comes back from JSON


def list_changed_images(split: str, before: Fingerprint, other: Fingerprint) -> list[str]:
    before = [(a, b, c) for a, b, c in before]
    other = [(a, b, c) for a, b, c in other]
    if [entry[1:] for entry in before] == [entry[1:] for entry in other]:
        return []
    names = {name for name, *_ in before}
    files = {entry[:2] for entry in before}
    changes = []
    for name, image, _ in sorted(set(other) - set(before)):
        if (name, image) in files:
            changes.append(f"{split}: the labels of {name} changed")
        else:
            changes.append(f"{split}: {name} {'changed' if name in names else 'is new'}")
    changes += [f"{split}: {name} is gone" for name in sorted(names - {name for name, *_ in other})]
    return changes or [f"{split}: the order or number of the images changed"]
