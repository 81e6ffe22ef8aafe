"""PyTorch's zip format, read without PyTorch."""

import math
import zipfile
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxdet.models.weights.pickle_parser import Record, parse_pickle

MAX_PICKLE_BYTES = 16 << 20
MAX_TENSOR_BYTES = 4 << 30
MAX_MODULES = 20_000
MAX_DEPTH = 30

_DTYPES: dict[str, Any] = {
    "torch.HalfStorage": np.float16,
    "torch.BFloat16Storage": jnp.bfloat16,
    "torch.FloatStorage": np.float32,
    "torch.DoubleStorage": np.float64,
}


class TorchFile:
    """A PyTorch checkpoint, parsed without executing its pickle.

    `content` is what was saved, as inert records. Tensors are read when asked for.
    """

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        pickles = [info for info in archive.infolist() if info.filename.endswith("/data.pkl")]
        if len(pickles) != 1:
            raise ValueError("it holds no PyTorch data")
        if pickles[0].file_size > MAX_PICKLE_BYTES:
            raise ValueError(f"its description is over the limit of {MAX_PICKLE_BYTES >> 20} MB")
        if sum(info.file_size for info in archive.infolist()) > MAX_TENSOR_BYTES:
            raise ValueError(f"it unpacks to over the limit of {MAX_TENSOR_BYTES >> 30} GB")
        self._directory = pickles[0].filename.removesuffix("data.pkl")
        self.content: Any = parse_pickle(archive.read(pickles[0]))

    def read_tensor(self, record: Record) -> np.ndarray:
        """Return the values of a tensor or a parameter, as float32."""
        if record.name.endswith("_rebuild_parameter"):
            record = record.arguments[0]
        storage, offset, shape, strides, *_ = record.arguments
        _, kind, key, *_ = storage.arguments
        data = self._archive.read(f"{self._directory}data/{key}")
        dtype = np.dtype(_DTYPES[kind.name])
        if math.prod(map(int, shape)) * dtype.itemsize > len(data):
            raise ValueError("a tensor is larger than its storage")
        strides = [int(stride) * dtype.itemsize for stride in strides]
        # NumPy checks that the view stays inside the buffer.
        view: np.ndarray = np.ndarray(shape, dtype, data, int(offset) * dtype.itemsize, strides)
        return view.astype(np.float32)


def list_modules(root: Record) -> Iterator[tuple[str, Record]]:
    """Return each `torch.nn.Module` from `root` down, with the prefix of its tensors' names."""
    pending = [("", root)]
    for count, (prefix, module) in enumerate(pending):
        if len(pending) > MAX_MODULES or prefix.count(".") > MAX_DEPTH:
            raise ValueError(f"its modules are too many or too deep ({count} read)")
        yield prefix, module
        pending += [
            (f"{prefix}{name}.", child) for name, child in get_attributes(module, "_modules")
        ]


def get_attributes(module: Record, group: str) -> list[tuple[str, Record]]:
    """Return a module's `_modules`, `_parameters` or `_buffers`."""
    mapping = module.state[group]
    mapping = mapping.items if isinstance(mapping, Record) else mapping
    return [(name, member) for name, member in mapping.items() if member is not None]
