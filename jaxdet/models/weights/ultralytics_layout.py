"""The mapping from jaxdet's variable paths to the keys of an Ultralytics checkpoint."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from jaxdet.models.baselines import YOLO11_SCALES, YOLOV5_SCALES, YOLOV8_SCALES, Scale

Layers = tuple[str | int, ...]


@dataclass(frozen=True)
class Family:
    """The layer layout of one family of Ultralytics checkpoints.

    Attributes:
        name: of its architectures, with a placeholder for the scale's letter.
        layers: by the checkpoint's index, our name for each layer before the head; "up" for an
            upsampling, and for a concatenation the index that it joins to its predecessor.
        residual_neck: whether the neck's Bottlenecks add their input, as the backbone's do.
    """

    name: str
    scales: Mapping[str, Scale]
    layers: Layers
    residual_neck: bool


_STAGES = ("stem", *(f"{kind}{level}" for level in range(2, 6) for kind in ("down", "stage")))
_BACKBONE = tuple(f"backbone.{name}" for name in (*_STAGES, "context0"))
_YOLO11: Layers = (
    *_BACKBONE, "backbone.context1", "up", 6, "neck.up4", "up", 4, "neck.out3",
    "neck.down4", 13, "neck.out4", "neck.down5", 10, "neck.out5",
)  # fmt: skip
_YOLOV8: Layers = (
    *_BACKBONE, "up", 6, "neck.up4", "up", 4, "neck.out3",
    "neck.down4", 12, "neck.out4", "neck.down5", 9, "neck.out5",
)  # fmt: skip
_YOLOV5: Layers = (
    *_BACKBONE, "neck.narrow5", "up", 6, "neck.up4", "neck.narrow4", "up", 4, "neck.out3",
    "neck.down4", 14, "neck.out4", "neck.down5", 10, "neck.out5",
)  # fmt: skip

YOLO26 = Family("yolo26{}", YOLO11_SCALES, _YOLO11, True)
FAMILIES = {
    ("C3k2", "Detect"): Family("yolo11{}", YOLO11_SCALES, _YOLO11, True),
    ("C3k2", "Pose"): Family("yolo11{}-pose", YOLO11_SCALES, _YOLO11, True),
    ("C2f", "Detect"): Family("yolov8{}", YOLOV8_SCALES, _YOLOV8, False),
    ("C3", "Detect"): Family("yolov5{}u", YOLOV5_SCALES, _YOLOV5, False),
}
"""By the kinds of the first stage and the head. YOLO26 has YOLO11's, and a second head."""

# Our names for the parts of each kind of module. ":0" and ":1" mark the halves of one tensor.
_SPLIT_CONV = {"bypass": "cv1:0", "enter": "cv1:1", "merge": "cv2", "unit#": "m.#"}
_C3 = {"enter": "cv1", "bypass": "cv2", "merge": "cv3", "unit#": "m.#"}
_PSA = {"attention#": "attn", "expand#": "ffn.0", "contract#": "ffn.1"}
_HEAD = {"box#": "cv2.#", "class#": "cv3.#", "keypoints#": "cv4.#"}
_PARTS = {
    "C2f": _SPLIT_CONV,
    "C3k2": _SPLIT_CONV,
    "C2PSA": _SPLIT_CONV
    | {part_name: f"m.#.{checkpoint_name}" for part_name, checkpoint_name in _PSA.items()},
    "C3": _C3,
    "C3k": _C3,
    "SPPF": {"enter": "cv1", "merge": "cv2"},
    "Bottleneck": {"first": "cv1", "second": "cv2"},
    "Attention": {"qkv": "qkv", "position": "pe", "project": "proj"},
    "Detect": _HEAD,
    "Pose": _HEAD,
    "Sequential": {  # a head's branch, or YOLO26's last unit
        **{"conv#": "#", "depthwise#": "#.0", "pointwise#": "#.1"},
        **dict.fromkeys(("regress", "classify", "locate"), "2"),
        **{"bottleneck": "0"}
        | {part_name: f"1.{checkpoint_name}" for part_name, checkpoint_name in _PSA.items()},
    },
}
_CONV = {
    "kernel": "conv.weight",
    "scale": "bn.weight",
    "bias": "bn.bias",
    "mean": "bn.running_mean",
    "variance": "bn.running_var",
}
_CONV2D_NAMES = {"kernel": "weight", "bias": "bias"}

KINDS = {
    *_PARTS, "DetectionModel", "PoseModel", "ModuleList", "Conv", "DWConv", "Conv2d", "BatchNorm2d",
    "SiLU", "Identity", "MaxPool2d", "PSABlock", "Upsample", "Concat", "DFL",
}  # fmt: skip


def get_ultralytics_key(
    path: tuple[str, ...], family: Family, kinds: dict[str, str]
) -> tuple[str, str]:
    """Return the checkpoint's name for one of our variables, and which half of it is meant, if any.

    `kinds` has the class of each of the checkpoint's modules, by its prefix.

    Raises:
        KeyError: where the checkpoint has another kind of module than our network.
    """
    _, part, *module_names, leaf = path
    is_one_to_one_head = module_names[0] == "one"
    half = ""
    if part == "head":
        module_names = module_names[1:] if module_names[0] in ("many", "one") else module_names
        prefix = f"model.{len(family.layers)}."
    else:
        prefix = f"model.{family.layers.index(f'{part}.{module_names.pop(0)}')}."
    for name in module_names:
        index = re.sub(r"\D", "", name)
        parts = _PARTS[kinds[prefix]]
        checkpoint_name, _, half = parts[re.sub(r"\d+", "#", name)].partition(":")
        if parts is _HEAD:  # jaxdet's levels start at 3
            index = str(int(index) - 3)
            checkpoint_name = "one2one_" * is_one_to_one_head + checkpoint_name
        prefix += checkpoint_name.replace("#", index) + "."
    return prefix + (_CONV2D_NAMES if kinds[prefix] == "Conv2d" else _CONV)[leaf], half
