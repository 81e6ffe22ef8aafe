"""Writing small datasets in the layouts of labelling tools."""

import json

import numpy as np
from PIL import Image

from jaxdet.data.reading import read_as_stored

SIZE = (160, 120)
HELMET = ("helmet", 40, 12, 80, 36)
PERSON = ("person", 32, 12, 96, 108)
YOLO_ROWS = "0 0.375 0.2 0.25 0.2\n1 0.4 0.5 0.4 0.8\n"


def write_files(root, contents):
    """None stands for an image, and a dict or a list for JSON."""
    for name, content in contents.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", SIZE).save(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return root


def read_boxes(data, size=SIZE):
    """Return each split's images by stem, each with its class names and boxes in pixels."""
    dataset = read_as_stored(data, ("train", "val"), ["test"], keypoints=False)
    boxes = {}
    for name, split in dataset.splits.items():
        split.require_valid(skip_invalid=False)
        labels = {
            sample.image_path.stem: sample.get_labels(size, dataset.classes)
            for sample in split.samples
        }
        boxes[name] = {
            stem: [
                (label, *np.round(box, 1))
                for label, box in zip(x.labels, x.boxes.tolist(), strict=True)
            ]
            for stem, x in labels.items()
        }
    return boxes
