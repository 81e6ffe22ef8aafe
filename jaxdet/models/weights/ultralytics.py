"""Importing Ultralytics' YOLOv5u, YOLOv8, YOLO11, YOLO11-pose and YOLO26 checkpoints."""

import unicodedata
import zipfile
import zlib
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxdet.core.errors import FileError
from jaxdet.models import registry
from jaxdet.models.model import Model
from jaxdet.models.operations.batch_norm import EPSILON
from jaxdet.models.weights.pickle_parser import Record
from jaxdet.models.weights.torch_file import TorchFile, get_attributes, list_modules
from jaxdet.models.weights.ultralytics_layout import (
    FAMILIES,
    KINDS,
    YOLO26,
    Family,
    get_ultralytics_key,
)

_CONSTANTS = ("num_batches_tracked", "dfl.conv.weight")


class _UnsupportedModelError(Exception):
    """The checkpoint is valid, but its architecture is not supported."""


def read_ultralytics(path: Path) -> Model:
    try:
        with zipfile.ZipFile(path) as archive:
            file = TorchFile(archive)
            root = file.content.get("ema") or file.content["model"]
            try:
                return _convert_model(file, root, path)
            except _UnsupportedModelError as reason:
                name = root.state.get("yaml", {}).get("yaml_file", root.name)
                raise FileError(
                    path,
                    f"its network ({name}) cannot be imported: {reason}. jaxdet reads the "
                    "detectors YOLOv5u, YOLOv8, YOLO11 and YOLO26, and YOLO11-pose.",
                ) from None
    except (
        *(zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError),
        *(ValueError, LookupError, AttributeError, TypeError, OverflowError),
    ) as error:
        message = f"not a whole Ultralytics checkpoint ({type(error).__name__}: {error})"
        raise FileError(path, message) from None


def _convert_model(file: TorchFile, root: Record, path: Path) -> Model:
    modules = dict(list_modules(root))
    kinds = {prefix: module.name.rpartition(".")[2] for prefix, module in modules.items()}
    family = _identify_family(kinds)
    _check_wiring(family, modules, kinds)
    records = {
        prefix + name: record
        for prefix, module in modules.items()
        for name, record in get_attributes(module, "_parameters")
        + get_attributes(module, "_buffers")
    }
    stored_names = root.state["names"]
    names = tuple(
        unicodedata.normalize("NFC", str(stored_names[i]).strip()) for i in range(len(stored_names))
    )
    architecture = _identify_architecture(
        family, modules["model.0.conv."].state["out_channels"], kinds
    )
    keypoints, columns = modules[f"model.{len(family.layers)}."].state.get("kpt_shape", (0, 3))
    if columns != 3:
        raise _UnsupportedModelError("its keypoints have no visibility")

    flat_variables = flatten_dict(
        registry.create_spec(architecture, len(names), keypoints).compute_variable_shapes()
    )
    unused_keys = {key for key in records if not key.endswith(_CONSTANTS)}
    for variable_path, expected in flat_variables.items():
        try:
            key, half = get_ultralytics_key(variable_path, family, kinds)
            record = records[key]
        except KeyError:
            raise _UnsupportedModelError(
                f"it lacks {architecture}'s {'/'.join(variable_path[1:])}"
            ) from None
        tensor = file.read_tensor(record)
        tensor = np.array_split(tensor, 2)[int(half)] if half else tensor
        tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor
        if tensor.shape != expected.shape:
            raise _UnsupportedModelError(
                f"{key} does not have the shape that it has in {architecture}"
            )
        flat_variables[variable_path] = np.ascontiguousarray(tensor)
        unused_keys.discard(key)
    if unused_keys:
        raise _UnsupportedModelError(f"{architecture} has no tensor for {min(unused_keys)}")

    image_size = (file.content.get("train_args") or {}).get("imgsz", 640)
    image_size = -(-int(np.max(image_size)) // 32) * 32
    origin = (f"Ultralytics checkpoint {path.name} (AGPL-3.0)",)
    return Model(architecture, names, image_size, unflatten_dict(flat_variables), origin)


def _identify_family(kinds: dict[str, str]) -> Family:
    if unknown_kinds := sorted(set(kinds.values()) - KINDS):
        raise _UnsupportedModelError(f"it has a {unknown_kinds[0]} module")
    layers = [kind for prefix, kind in kinds.items() if prefix.count(".") == 2]
    has_one_to_one_head = any("one2one" in prefix for prefix in kinds)
    family = (
        YOLO26 if has_one_to_one_head else FAMILIES.get((kinds.get("model.2.", ""), layers[-1]))
    )
    if family is None or len(layers) != len(family.layers) + 1:
        raise _UnsupportedModelError(f"it has {len(layers)} layers, ending in a {layers[-1]}")
    return family


def _check_wiring(family: Family, modules: dict[str, Record], kinds: dict[str, str]) -> None:
    """Refuse differences that the tensors' shapes would not reveal."""
    expected_inputs = [[-1, layer] if isinstance(layer, int) else -1 for layer in family.layers]
    expected_inputs.append([family.layers.index(f"neck.out{level}") for level in (3, 4, 5)])
    for index, expected in enumerate(expected_inputs):
        if modules[f"model.{index}."].state["f"] != expected:
            raise _UnsupportedModelError(f"its layer {index} has other inputs")
    for prefix, module in modules.items():
        kind = kinds[prefix]
        settings = module.state
        if kind == "BatchNorm2d" and settings["eps"] != EPSILON:
            raise _UnsupportedModelError(f"{prefix}eps is {settings['eps']}")
        if kind == "Conv2d" and tuple(settings["dilation"]) != (1, 1):
            raise _UnsupportedModelError(f"{prefix[:-1]} is dilated")
        if kind == "SPPF" and (kinds[f"{prefix}cv1.act."] == "Identity") != (family is YOLO26):
            raise _UnsupportedModelError("the activation of its SPPF differs")
        if kind in ("Bottleneck", "PSABlock", "SPPF"):
            residual = family.residual_neck or int(prefix.split(".")[1]) < 10
            if settings.get("add", False) != (family is YOLO26 if kind == "SPPF" else residual):
                raise _UnsupportedModelError(f"the shortcut of {prefix[:-1]} differs")


def _identify_architecture(family: Family, stem_channels: int, kinds: dict[str, str]) -> str:
    scale_letters = [
        letter
        for letter, scale in family.scales.items()
        if scale.scale_channels(64) == stem_channels
    ]
    if not scale_letters:
        raise _UnsupportedModelError("its channel count matches no scale from n to x")
    return family.name.format(
        scale_letters[-1 if "model.2.m.1." in kinds else 0]
    )  # l is a deeper m
