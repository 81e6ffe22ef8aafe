"""Running a model's network in JAX, for a `Detector`."""

import functools
import threading
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxdet.core.letterbox import Size
from jaxdet.inference.detector import BATCHES_IN_FLIGHT, Detector
from jaxdet.inference.nms import threshold_candidates
from jaxdet.models.model import Model
from jaxdet.models.spec import ModelSpec, scale_images, select_top_candidates
from jaxdet.models.variable_trees import Variables, fold_batch_norm
from jaxdet.models.weights.file import write_model
from jaxdet.runtime import devices as device_runtime
from jaxdet.runtime.implementations import select_implementations
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.runtime.programs import Program

ACCELERATOR_BATCH = 16
TOP_K = 512  # the candidates of an image that are usually copied from an accelerator


def create_detector(model: Model, device: Any, image_size: Size | None = None) -> Detector:
    return Detector(
        JaxBackend(model, device),
        model.names,
        model.image_size if image_size is None else image_size,
        relabelling=model.relabelling,
        class_scores=model.class_scores,
    )


class JaxBackend:
    def __init__(self, model: Model, device: Any) -> None:
        self.model = model
        # On a CPU, one image's features stay in cache and a batch's do not.
        self.batch_size = 1 if device.platform == "cpu" else ACCELERATOR_BATCH
        self._mesh = DeviceMesh([device])
        self._variables = self._mesh.replicate(fold_batch_norm(model.variables))
        self.keypoints = model.keypoints
        self.needs_nms = model.spec.needs_nms
        self.concurrency = BATCHES_IN_FLIGHT
        self._programs: dict[tuple[int, ...], Program] = {}
        self._tracing_lock = threading.Lock()

    def __call__(
        self, images: UInt8[np.ndarray, "n h w 3"], confidence: float
    ) -> list[Float[np.ndarray, "candidates _"]]:
        count = len(images)
        if 1 < count < self.batch_size:  # two compiled shapes serve every count
            images = np.resize(images, (self.batch_size, *images.shape[1:]))
        with device_runtime.report_out_of_memory("Lower --image-size."):
            candidates, *top_candidates = self._get_program(images)(self._variables, images)
            rows = np.asarray(top_candidates[0])[:count] if top_candidates else None
            if rows is None or (rows[:, -1, 4] > confidence).any():
                rows = np.asarray(candidates)[:count]
        return [threshold_candidates(row, confidence) for row in rows]

    def save(self, path: Path) -> None:
        write_model(self.model, path)

    def compute_heatmap(
        self, canvas: UInt8[np.ndarray, "h w 3"], confidence: float
    ) -> Float[np.ndarray, "rows columns"]:
        with device_runtime.report_out_of_memory("Lower --image-size."):
            compute_heatmaps = _create_heatmap_function(self.model.spec, self._mesh.devices[0])
            return np.asarray(compute_heatmaps(self._variables, canvas[None], confidence))[0]

    def _get_program(self, images: np.ndarray) -> Program:
        """Return the program for the shape of `images`. Several shapes can compile at once."""
        if images.shape not in self._programs:
            platform = self._mesh.platform
            dtype = device_runtime.get_default_precision(self._mesh.devices[0])
            with self._tracing_lock:
                self._programs[images.shape] = Program(
                    functools.partial(_compute_candidates, self.model.spec, platform, dtype),
                    arguments=(self._variables, self._mesh.replicate(images)),
                    result=(0,) if platform == "cpu" else (0, 0),
                    sharding=self._mesh.replicated,
                )
        return self._programs[images.shape]


def _compute_candidates(
    spec: ModelSpec, platform: str, dtype: str, variables: Variables, images: Array
) -> tuple[Array, ...]:
    """Return every candidate and, on an accelerator, the best ones too."""
    with select_implementations(platform):
        outputs = spec.apply_inference(variables, scale_images(images, dtype))
        candidates = spec.compute_candidates(outputs)
    if platform == "cpu":
        return (candidates,)
    return candidates, select_top_candidates(candidates, TOP_K)


@functools.lru_cache(maxsize=8)
def _create_heatmap_function(spec: ModelSpec, device: Any) -> Any:
    def compute_heatmaps(variables: Variables, images: Array, confidence: Array) -> Array:
        with select_implementations(device.platform):
            return spec.compute_heatmaps(variables, scale_images(images), confidence)

    return device_runtime.jit_for_device(device, compute_heatmaps)
