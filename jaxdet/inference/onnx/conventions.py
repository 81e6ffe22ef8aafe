"""The input, output and metadata conventions of ONNX detectors, which other tools share."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, UInt8

from jaxdet.core.class_scores import ClassScores
from jaxdet.core.letterbox import STRIDE

FORMAT = 1
INPUT = "images"
OUTPUT = "output0"
CONFIDENCE_INPUT = "confidence"  # of a graph in memory, after `sparsify_head`

Layout = Literal["ultralytics", "deepstream"]
"""[batch, 4 + classes + 3·keypoints, anchors] with centres and sizes; or [batch, anchors, 6] with
corners, the best score and its class."""
Precision = Literal["float32", "float16", "int8"]


def convert_to_input(images: UInt8[np.ndarray, "n h w 3"]) -> Float[np.ndarray, "n 3 h w"]:
    values = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    values /= 255
    return values


@dataclass(frozen=True)
class OnnxMetadata:
    """The detector metadata in an ONNX file.

    `has_sparse_head` is whether `sparsify_head` is valid for the graph, and saves time.
    """

    names: tuple[str, ...]
    keypoints: int
    needs_nms: bool
    layout: Layout
    precision: Precision
    relabelling: Mapping[str, str]
    class_scores: ClassScores
    size: tuple[int, int]
    has_sparse_head: bool

    def serialize(self, batch: int | None, metadata: Mapping[str, Any]) -> dict[str, str]:
        """Return Python literals for other tools, and JSON under `jaxdet`."""
        literals = {"names": dict(enumerate(self.names)), "stride": STRIDE, "batch": batch or 1}
        literals |= {"imgsz": list(self.size[::-1])}
        literals |= {"kpt_shape": [self.keypoints, 3]} if self.keypoints else {}
        jaxdet_metadata = {"format": FORMAT, **metadata, "relabelling": self.relabelling}
        jaxdet_metadata |= {"class_scores": self.class_scores, "sparse_head": self.has_sparse_head}
        jaxdet_metadata |= {
            "needs_nms": self.needs_nms,
            "layout": self.layout,
            "precision": self.precision,
        }
        task = "pose" if self.keypoints else "detect"
        return {k: repr(v) for k, v in literals.items()} | {
            "task": task,
            "jaxdet": json.dumps(jaxdet_metadata),
        }

    def check_shapes(
        self, inputs: Sequence[Sequence[int | None]], outputs: Sequence[Sequence[int | None]]
    ) -> None:
        """Raise `ValueError` unless a graph's shapes fit this metadata. None is an open size."""
        if [len(shape) for shape in inputs] != [4] or inputs[0][1] != 3:
            raise ValueError(f"expected one input [batch, 3, height, width], not {inputs}")
        axis, size = (2, 6) if self.layout == "deepstream" else (1, 4 + len(self.names))
        size += 3 * self.keypoints
        if [len(shape) for shape in outputs] != [3] or outputs[0][axis] not in (None, size):
            raise ValueError(f"expected one output of size {size} on axis {axis}, not {outputs}")

    @classmethod
    def parse(cls, metadata: Mapping[str, str]) -> "OnnxMetadata":
        """Read jaxdet's metadata, or Ultralytics'.

        Raises:
            ValueError, LookupError, SyntaxError or TypeError: for any other.
        """
        jaxdet_metadata = json.loads(metadata.get("jaxdet", "{}"))
        if jaxdet_metadata.get("format", FORMAT) > FORMAT:
            raise ValueError(f"format {jaxdet_metadata['format']} needs a newer jaxdet")
        if re.search("rt-?detr", metadata.get("head", metadata.get("description", "")), re.I):
            raise ValueError("it is RT-DETR, whose input and output jaxdet does not implement")
        names = ast.literal_eval(metadata["names"])
        keypoints, values = ast.literal_eval(metadata.get("kpt_shape", "[0, 3]"))
        if metadata["task"] not in ("detect", "pose") or values != 3:
            raise ValueError(f"its task is {metadata['task']}")
        height, width = ast.literal_eval(metadata.get("imgsz", "[640, 640]"))
        suppressed = metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", "")
        return cls(
            tuple(str(names[index]) for index in range(len(names))),
            keypoints,
            jaxdet_metadata.get("needs_nms", not suppressed),
            jaxdet_metadata.get("layout", "deepstream" if suppressed else "ultralytics"),
            jaxdet_metadata.get("precision", "float32"),
            dict(jaxdet_metadata.get("relabelling", {})),
            dict(jaxdet_metadata.get("class_scores", {})),
            (int(width), int(height)),
            jaxdet_metadata.get("sparse_head", False),
        )
