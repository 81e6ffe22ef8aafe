"""Published backbones: fetching their weights, and putting them in our layout."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.models.backbones import dinov2, efficientnet, mobilenet
from jaxdet.models.operations.batch_norm import EPSILON
from jaxdet.models.variable_trees import Variables

WEIGHTS_FILE_NAME = "model.safetensors"
_PYTORCH_EPSILON = 1e-5  # PyTorch's BatchNorm's


@dataclass(frozen=True)
class PretrainedBackboneSpec:
    """A backbone on huggingface.co.

    Attributes:
        get_tensor_name: maps a variable's path to its tensor's name in the repository.
        frozen, rate_factor: how it is trained unless the user says otherwise.
    """

    repository: str
    licence: str
    get_tensor_name: Callable[[tuple[str, ...]], str]
    frozen: bool
    rate_factor: float


_EFFICIENTNET = PretrainedBackboneSpec(
    "timm/efficientnet_b0.ra_in1k", "Apache-2.0", efficientnet.get_timm_name, False, 0.1
)
BACKBONES = {
    "efficient-yolo": _EFFICIENTNET,
    "efficient-yolo-slim": _EFFICIENTNET,
    "mobilenetv4-yolo": PretrainedBackboneSpec(
        "timm/mobilenetv4_conv_small.e2400_r224_in1k",
        "Apache-2.0",
        mobilenet.get_timm_name,
        False,
        0.3,
    ),
    "dinov2-yolo": PretrainedBackboneSpec(
        "facebook/dinov2-small", "Apache-2.0", dinov2.get_transformers_name, True, 0.01
    ),
}


def fetch_backbone(pretrained: PretrainedBackboneSpec) -> Path:
    """Return the weights file's path in Hugging Face's cache, downloading it if necessary."""
    import huggingface_hub as hub  # slow to import

    name = pretrained.repository
    if isinstance(cached := hub.try_to_load_from_cache(name, WEIGHTS_FILE_NAME), str):
        return Path(cached)
    logger.info(f"Downloading the backbone {name} from huggingface.co.")
    try:
        return Path(hub.hf_hub_download(name, WEIGHTS_FILE_NAME, token=False))
    except Exception as error:  # the hub's own, its HTTP client's, or the disk's
        raise JaxdetError(
            f"the backbone {name} could not be fetched ({type(error).__name__}). Download\n"
            f"  https://huggingface.co/{name}/resolve/main/{WEIGHTS_FILE_NAME}\n"
            "into a directory, and pass --set backbone.weights=DIRECTORY. To train without it, "
            "pass --set backbone.weights=random."
        ) from None


def load_backbone(
    pretrained: PretrainedBackboneSpec, source: Path, variables: Variables
) -> Variables:
    """Return `variables` with the backbone from `source`, a safetensors file or its directory."""
    path = source / WEIGHTS_FILE_NAME if source.is_dir() else source
    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise FileError(
            path, f"not the {WEIGHTS_FILE_NAME} of {pretrained.repository} ({error})"
        ) from None
    flat_variables = flatten_dict(variables)
    for key in [key for key in flat_variables if key[1] == "backbone"]:
        name = pretrained.get_tensor_name(key[2:])
        tensor = (
            _convert_kernel(tensors.get(name), flat_variables[key])
            if key[-1] == "kernel"
            else tensors.get(name)
        )
        if tensor is None or tensor.shape != flat_variables[key].shape:
            raise FileError(
                path, f"not {pretrained.repository}: {name} is absent or of another shape"
            )
        flat_variables[key] = np.ascontiguousarray(tensor, np.float32)
    for key in [key for key in flat_variables if key[1] == "backbone" and key[-1] == "variance"]:
        scale = ("params", *key[1:-1], "scale")  # for the same function with our BatchNorm's ε
        flat_variables[scale] = flat_variables[scale] * np.sqrt(
            (flat_variables[key] + EPSILON) / (flat_variables[key] + _PYTORCH_EPSILON)
        )
    return unflatten_dict(flat_variables)


def _convert_kernel(tensor: np.ndarray | None, initial_kernel: np.ndarray) -> np.ndarray | None:
    """Convert from PyTorch's layout.

    Matrices, and kernels that cover a patch, become 1×1 kernels.
    """
    if tensor is None:
        return None
    kernel = np.moveaxis(tensor, (0, 1), (-1, -2))
    return kernel.reshape(1, 1, -1, len(tensor)) if len(initial_kernel) == 1 else kernel
