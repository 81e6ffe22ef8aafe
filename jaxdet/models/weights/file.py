"""Weights files: one safetensors file that describes itself."""

import json
import os
import zlib
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxdet.core import bundled_assets
from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.io.files import write_atomically
from jaxdet.models import registry
from jaxdet.models.model import Model
from jaxdet.models.variable_trees import SMALL_IMAGE_SIZE, Variables
from jaxdet.models.weights.ultralytics import read_ultralytics

FORMAT = 1
BEST = "best.safetensors"  # the file that a run directory resolves to


def read_model(source: str | os.PathLike[str], architecture: str | None = None) -> Model:
    """Read a run's best weights, a weights file, an Ultralytics `.pt` or the bundled model.

    `architecture` replaces a weights file's own, whose portable name may be ambiguous.
    """
    path = bundled_assets.resolve_model_path(source)
    if path.is_dir():
        if not (path / BEST).exists():
            raise FileError(
                path, f"holds no {BEST}: not a run directory, or no epoch has ended yet"
            )
        path /= BEST
    if not path.exists():
        hint = f"The bundled model is called {bundled_assets.MODEL_NAME}"
        raise FileError(path, f"no such weights file or run directory. {hint}")
    if path.suffix.lower() == ".onnx":
        raise FileError(path, "an ONNX file can only predict and be scored; use its weights file")
    return (
        read_ultralytics(path)
        if path.suffix.lower() == ".pt"
        else _check_variables(_read_weights(path, architecture), path)
    )


def read_architecture(source: str | os.PathLike[str]) -> str | None:
    """Return the architecture in a weights file's header, or None if it has no readable one."""
    path = Path(source, BEST) if Path(source).is_dir() else Path(source)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return registry.resolve_name(json.loads(file.metadata()["jaxdet"])["architecture"])
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError, JaxdetError):
        return None


def write_model(model: Model, path: Path, *, halved: bool = False) -> None:
    """Write a weights file. With `halved`, the kernels are stored as float16."""
    variables = jax.tree.map(
        lambda leaf: np.asarray(leaf, np.float16) if halved and leaf.ndim == 4 else leaf,
        model.variables,
    )
    tensors = _flatten_tensors(variables)
    header = {
        "format": FORMAT,
        "architecture": registry.get_portable_name(model.architecture),
        "names": model.names,
        "image_size": model.image_size,
        "origin": model.origin,
        "crc32": compute_checksum(variables),
        **({"relabelling": model.relabelling} if model.relabelling else {}),
        **({"class_scores": model.class_scores} if model.class_scores else {}),
    }
    write_atomically(path, safetensors.numpy.save(tensors, {"jaxdet": json.dumps(header)}))


def compute_checksum(variables: Variables) -> int:
    """Return the CRC-32 of each tensor's name and bytes, in the order of the names."""
    value = 0
    for name, tensor in sorted(_flatten_tensors(variables).items()):
        value = zlib.crc32(tensor.data, zlib.crc32(name.encode(), value))
    return value


def compute_starting_checksum(model: Model) -> int:
    """Return the checksum that identifies a run's starting weights. It omits keypoint branches."""
    flat = flatten_dict(model.variables)
    return compute_checksum(
        unflatten_dict({k: v for k, v in flat.items() if "keypoints" not in "".join(k[2:3])})
    )


def _flatten_tensors(variables: Variables) -> dict[str, np.ndarray]:
    flat = flatten_dict(variables, sep="/")
    return {name: np.ascontiguousarray(tensor) for name, tensor in flat.items()}


def _check_variables(model: Model, path: Path) -> Model:
    """Return `model`, unless its code is the user's own and no longer fits its variables."""
    if registry.is_reference(model.architecture):
        images = jax.ShapeDtypeStruct((1, SMALL_IMAGE_SIZE, SMALL_IMAGE_SIZE, 3), np.float32)
        try:
            jax.eval_shape(model.spec.apply_inference, model.variables, images)
        except Exception as error:  # whatever the user's code raises
            raise FileError(
                path, f"does not fit the model '{model.architecture}': {error}"
            ) from error
    return model


def _read_weights(path: Path, architecture: str | None) -> Model:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["jaxdet"])
            if header["format"] > FORMAT:
                raise FileError(path, f"format {header['format']} needs a newer jaxdet")
            variables = unflatten_dict(
                {key: file.get_tensor(key) for key in file.offset_keys()}, "/"
            )
        if (crc32 := compute_checksum(variables)) != header["crc32"]:
            message = f"damaged (crc32 mismatch: expected {header['crc32']}, computed {crc32})"
            raise FileError(path, message)
        variables = jax.tree.map(lambda leaf: leaf.astype(np.float32, copy=False), variables)
        architecture = registry.resolve_name(architecture or header["architecture"])
        names = tuple(header["names"])
        origin = tuple(header["origin"])
        relabelling = dict(header.get("relabelling", {}))
        class_scores = dict(header.get("class_scores", {}))
        return Model(
            architecture, names, header["image_size"], variables, origin, relabelling, class_scores
        )
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        message = f"not a whole jaxdet weights file, nor an Ultralytics .pt ({error})"
        raise FileError(path, message) from None
