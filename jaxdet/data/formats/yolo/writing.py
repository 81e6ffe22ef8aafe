"""Writing YOLO label files, and datasets whose images each label some of the classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jaxtyping import Float, Int

from jaxdet.core.boxes import compute_area, xyxy_to_cxcywh
from jaxdet.data.dataset import Sample
from jaxdet.io.files import write_atomically

MIN_KEPT = 0.4  # of a box's area, for it to stay in a window


def format_label_rows(
    xyxy: Float[np.ndarray, "n 4"],
    classes: Int[np.ndarray, " n"],
    window: tuple[int, int, int, int],
) -> str:
    """Return the label file for a window of an image, from boxes in that image's pixels."""
    corner = np.tile(window[:2], 2)
    far_corner = np.tile(window[2:], 2)
    clipped = xyxy.clip(corner, far_corner)
    kept = compute_area(clipped) >= MIN_KEPT * compute_area(xyxy)
    rows = zip(
        classes[kept], xyxy_to_cxcywh((clipped[kept] - corner) / (far_corner - corner)), strict=True
    )
    return "".join(f"{index} {' '.join(f'{value:.6f}' for value in box)}\n" for index, box in rows)


def write_sources(
    splits: Mapping[str, Sequence[Sample]], names: Sequence[str], out: Path
) -> list[dict[str, Any]]:
    """Write the labels of images in `out/images`, and return entries for `sources:` in `out`.

    Training images with the same labelled classes and weight are one source. Other splits' images
    join the first source that labels their classes, unless none of them has a box.
    """
    groups: dict[tuple[tuple[int, ...], float], dict[str, list[Sample]]] = {}
    for split_name in sorted(splits, key=lambda name: name != "train"):
        for sample in splits[split_name]:
            labelled = (
                *(range(len(names)) if sample.labelled is None else sorted(sample.labelled)),
            )
            key = (labelled, sample.weight)
            if split_name != "train":
                key = next((x for x in groups if x[0] == labelled), key)
            groups.setdefault(key, {}).setdefault(split_name, []).append(sample)
    sources = []
    for (class_ids, weight), group in sorted(groups.items()):
        if "train" not in group:
            continue
        directory = Path("subsets", f"{'-'.join(map(str, class_ids))}x{weight:g}")
        description: dict[str, Any] = {"names": list(names)}
        for split_name, samples in group.items():
            if split_name == "train" or any(len(sample.boxes) for sample in samples):
                description[split_name] = f"{split_name}.txt"
                lines = "".join(f"../../images/{_write_labels(x, out)}\n" for x in samples)
                write_atomically(out / directory / description[split_name], lines)
        write_atomically(out / directory / "data.yaml", yaml.safe_dump(description))
        sources.append(
            {"data": (directory / "data.yaml").as_posix(), "weight": float(weight)}
            | {"labelled": [names[index] for index in class_ids], "score": "val" in description}
        )
    return sources


def _write_labels(sample: Sample, out: Path) -> str:
    """Write the sample's label file, and return its image's path within `out/images`."""
    path = sample.image_path.relative_to(out / "images")
    rows = format_label_rows(sample.boxes, sample.classes, (0, 0, 1, 1))
    write_atomically(out / "labels" / path.with_suffix(".txt"), rows, durable=False)
    return path.as_posix()
