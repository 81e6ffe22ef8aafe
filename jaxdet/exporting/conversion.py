"""Converting a model to ONNX as it is loaded, since XLA is slower on a CPU and compiles each shape.

Only built-in architectures are converted. Tests compare those with JAX, so none is checked here.
"""

import hashlib
import os
import pickle
import subprocess
import sys
import threading
from dataclasses import replace
from importlib import metadata

import jax
import numpy as np

from jaxdet.core.errors import JaxdetError
from jaxdet.inference.onnx.session import open_onnxruntime
from jaxdet.io.files import get_cache_directory
from jaxdet.models.model import Model
from jaxdet.runtime.export_cache import get_serialized

MAX_CACHED_MODELS = 16


def convert_model(model: Model) -> bytes | None:
    """Return the model's default export, or None if it has a user's code or needs a fixed size."""
    if not model.spec.exports_any_size:
        return None
    leaves, structure = jax.tree.flatten(model.variables)
    digest = hashlib.sha256()
    for leaf in leaves:
        digest.update(np.ascontiguousarray(leaf).data)
    weights = (structure, [leaf.shape for leaf in leaves], digest.hexdigest())
    dependencies = (model.spec, replace(model, variables={}), weights, metadata.version("jax2onnx"))
    # jax2onnx patches JAX's functions while it converts, which would break other threads' calls.
    export = _export_graph if threading.active_count() == 1 else _export_in_subprocess
    directory = get_cache_directory("onnx")
    return get_serialized(dependencies, lambda: export(model), directory, MAX_CACHED_MODELS)


def _export_in_subprocess(model: Model) -> bytes:
    result = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps(model),
        capture_output=True,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if result.returncode:
        message = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise JaxdetError(f"converting the model to ONNX failed: {message}\nPass --runtime jax.")
    return result.stdout


def _export_graph(model: Model) -> bytes:
    open_onnxruntime()  # before jax2onnx imports it
    from jaxdet.exporting.graph import trace_graph  # slow to import
    from jaxdet.exporting.serialization import ExportOptions, serialize_graph
    from jaxdet.exporting.targets import TARGETS

    options = ExportOptions(TARGETS["onnxruntime"], model.image_size, 1, "ultralytics", "float32")
    graph = trace_graph(model, options.layout, size=None, batch=options.batch)
    return serialize_graph(graph, model, options, options.precision)


if __name__ == "__main__":
    sys.stdout.buffer.write(_export_graph(pickle.load(sys.stdin.buffer)))
