"""The architectures' names."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from jaxdet.models import baselines
from jaxdet.models.baselines import YOLO11_SCALES, YOLOV5_SCALES, YOLOV8_SCALES, Scale
from jaxdet.models.crop_classifier import create_crop_classifier
from jaxdet.models.spec import ModelSpec
from jaxdet.models.yolo import papers
from jaxdet.models.yolo.network import Network

ModelFactory = Callable[..., Network | ModelSpec]

POSE_SUFFIX = "-pose"


def _create_scaled_factories(
    name: str, factory: ModelFactory, scales: Mapping[str, Scale], **parts: int
) -> dict[str, ModelFactory]:
    return {
        name.format(letter): partial(factory, scale, **parts) for letter, scale in scales.items()
    }


ARCHITECTURES: dict[str, ModelFactory] = {
    **_create_scaled_factories("yolo11{}", baselines.yolo11, YOLO11_SCALES),
    **_create_scaled_factories("yolo11{}-pose", baselines.yolo11, YOLO11_SCALES),
    **_create_scaled_factories("yolov8{}", baselines.yolov8, YOLOV8_SCALES),
    **_create_scaled_factories("yolov5{}u", baselines.yolov5u, YOLOV5_SCALES),
    **_create_scaled_factories("yolo26{}", baselines.yolo26, YOLO11_SCALES),
    "csp-yolo": papers.csp_yolo,
    "efficient-yolo": papers.efficient_yolo,
    "efficient-yolo-slim": partial(papers.efficient_yolo, stages=6),
    "mobilenetv4-yolo": papers.mobilenetv4_yolo,
    "dinov2-yolo": papers.dinov2_yolo,
    "mfd-yolo": partial(papers.mfd_yolo, mgpc=True, mfdpn=True, dtadh=True),
    **_create_scaled_factories(
        "offshore-yolo11{}", papers.offshore_yolo11, YOLO11_SCALES, sfeaf=True, tssa=True
    ),
    "symbol-reader": papers.symbol_reader,
    "crop-classifier": create_crop_classifier,
}
"""Each takes the number of classes."""

ABLATIONS: dict[str, ModelFactory] = {
    "yolov8n-mgpc": partial(papers.mfd_yolo, mgpc=True),
    "yolov8n-mfdpn": partial(papers.mfd_yolo, mfdpn=True),
    "yolov8n-dtadh": partial(papers.mfd_yolo, dtadh=True),
    **_create_scaled_factories("yolo11{}-sfeaf", papers.offshore_yolo11, YOLO11_SCALES, sfeaf=True),
    **_create_scaled_factories("yolo11{}-tssa", papers.offshore_yolo11, YOLO11_SCALES, tssa=True),
}
"""Baselines with one of a paper's changes."""


def exports_any_size(factory: Callable[..., Any], name: str) -> bool:
    """Return whether the network is one of these that traces with a symbolic height and width."""
    is_built_in = getattr(factory, "func", factory).__module__.startswith("jaxdet.")
    fixed_size_parts = ("dinov2", "offshore", "sfeaf", "tssa", "mfd", "dtadh")
    return is_built_in and not any(part in name for part in fixed_size_parts)
