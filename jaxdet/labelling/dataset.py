"""Writing model-labelled frames as a dataset that CVAT and Label Studio import."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

import yaml

from jaxdet.core.detections import Detections
from jaxdet.data.formats.yolo.writing import format_label_rows
from jaxdet.io.files import write_atomically, write_json

IMAGE_DIRECTORY = Path("images/train")


class LabelledFrame(NamedTuple):
    size: tuple[int, int]
    detections: Detections


def write_labels(
    frames: Mapping[str, LabelledFrame], names: tuple[str, ...], directory: Path
) -> Path:
    """Write the labels of the images in `IMAGE_DIRECTORY`, by file name. Return the `data.yaml`."""
    for name, (size, detections) in frames.items():
        rows = format_label_rows(detections.boxes, detections.classes, (0, 0, *size))
        write_atomically(directory / "labels/train" / f"{Path(name).stem}.txt", rows, durable=False)
    paths = [(IMAGE_DIRECTORY / name).as_posix() for name in frames]
    write_atomically(directory / "train.txt", "".join(f"{path}\n" for path in paths))
    tasks = [
        _create_task(f"{directory.resolve().name}/{path}", frame)
        for path, frame in zip(paths, frames.values(), strict=True)
    ]
    write_json(directory / "label-studio/tasks.json", tasks)
    write_atomically(directory / "label-studio/interface.xml", _format_interface(names))
    description = {"path": ".", "train": "train.txt", "names": dict(enumerate(names))}
    text = yaml.safe_dump(description, sort_keys=False, allow_unicode=True)
    write_atomically(
        path := directory / "data.yaml", f"# Model-labelled: correct it before training.\n{text}"
    )
    return path


def _create_task(path: str, frame: LabelledFrame) -> dict[str, Any]:
    (width, height), detections = frame
    percentages = (100 * detections.boxes / (width, height, width, height)).tolist()
    regions = [
        {"type": "rectanglelabels", "from_name": "label", "to_name": "image"}
        | {"original_width": width, "original_height": height}
        | {
            "value": {"x": x, "y": y, "width": right - x, "height": bottom - y, "rotation": 0}
            | {"rectanglelabels": [label]}
        }
        for (x, y, right, bottom), label in zip(percentages, detections.labels, strict=True)
    ]
    return {
        "data": {"image": f"/data/local-files/?d={quote(path)}"},
        "predictions": [{"model_version": "jaxdet", "result": regions}],
    }


def _format_interface(names: tuple[str, ...]) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    labels = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in names:
        ElementTree.SubElement(labels, "Label", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"
