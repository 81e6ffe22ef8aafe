"""The trainer's parts as pure functions and an iterable, for a researcher's own loop."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxdet.core.errors import JaxdetError
from jaxdet.core.letterbox import Size
from jaxdet.inference.detector import Detector
from jaxdet.losses.assigner import Targets
from jaxdet.losses.detection import LossParameters
from jaxdet.models import registry
from jaxdet.models.backend import create_detector
from jaxdet.models.model import Model
from jaxdet.models.spec import LossTerms, scale_images
from jaxdet.models.variable_trees import Variables, complete_collections
from jaxdet.runtime import devices as device_runtime
from jaxdet.runtime.implementations import select_implementations
from jaxdet.training.config.schema import Config
from jaxdet.training.data.loader import Batch, TrainDataLoader, render_batch
from jaxdet.training.optimizers.update import update_statistics
from jaxdet.training.start import create_starting_model
from jaxdet.training.state import pack_variables

BATCH_NORM_MOMENTUM = 0.1  # the newest batch's weight in the running statistics


class DataLoader:
    """Yields augmented batches on the device. Each iteration is the next epoch, of `len(loader)`.

    Attributes:
        epoch: the index of the next epoch. A batch depends only on the seed and its position, so
            setting this resumes exactly.
    """

    def __init__(self, loader: TrainDataLoader, class_names: tuple[str, ...], device: Any) -> None:
        self.class_names = class_names
        self.epoch = 0
        self._loader = loader
        self._render_batch = device_runtime.jit_for_device(device, render_batch)

    def __len__(self) -> int:
        return self._loader.steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        first_step = self.epoch * len(self)
        self.epoch += 1
        steps = self._loader.prefetch_steps(first_step, first_step + len(self))
        with contextlib.closing(steps):
            for batches in steps:
                yield from map(self._render_batch, batches)


class FunctionalModel:
    """A detector as pure functions of its variables. `jaxdet.create_model` makes one."""

    def __init__(
        self,
        config: Config,
        class_names: tuple[str, ...],
        source: Model | None,
        device: Any,
        forward_mode: bool,
    ) -> None:
        assert config.model is not None
        self.class_names = class_names
        self.spec = registry.create_spec(config.model, len(class_names))
        self._config = config
        self._source = source
        self._device = device
        self._implementations = (device.platform, not forward_mode)
        self._origin: tuple[str, ...] = ("random",)
        self._image_size = source.image_size if source else config.image_size

    def init(self, key: Array) -> Variables:
        """Return `{"params": ..., "batch_stats": ...}`, with any pretrained weights loaded."""
        if isinstance(key, jax.core.Tracer):
            raise JaxdetError("init runs on the host; call it outside jit, vmap and eval_shape")
        model = create_starting_model(self._config, self.class_names, self._source, key)
        self._origin = model.origin
        return jax.device_put(complete_collections(model.variables), self._device)

    def apply(
        self, variables: Variables, images: Array, *, train: bool = False, key: Array | None = None
    ) -> tuple[Any, Variables]:
        """Return the outputs, and `batch_stats` for the next call.

        Args:
            images: uint8 RGB, as a data loader gives it.
            key: seeds dropout in training. Without one, every call drops the same units.
        """
        variables = complete_collections(variables)
        scaled_images = scale_images(images)
        with select_implementations(*self._implementations):
            if not train:
                return self.spec.apply_inference(variables, scaled_images), variables["batch_stats"]
            self._image_size = max(images.shape[1:3])
            key = jax.random.key(0) if key is None else key
            outputs, reported = self.spec.apply_training(variables, scaled_images, key)
        packed = pack_variables({"batch_stats": variables["batch_stats"]}, self.spec)
        running = packed["batch_stats"]
        statistics = update_statistics(running, running.layout.pack(reported), BATCH_NORM_MOMENTUM)
        return outputs, statistics.unpack()

    def compute_loss_terms(self, outputs: Any, targets: Targets) -> LossTerms:
        settings = self._config.loss.model_dump(exclude={"factory"}, exclude_none=True)
        with select_implementations(*self._implementations):
            return self.spec.compute_loss_terms(outputs, targets, LossParameters(**settings))

    def compute_loss(self, outputs: Any, targets: Targets) -> Array:
        first, *others = self.compute_loss_terms(outputs, targets).values()
        return sum(others, first)

    def create_detector(self, variables: Variables, image_size: Size | None = None) -> Detector:
        """Return a detector.

        `image_size` is by default that of the images that `apply` last trained on.
        """
        assert self._config.model is not None
        host_variables = jax.tree.map(np.array, variables)
        side = image_size if isinstance(image_size, int) else self._image_size
        model = Model(self._config.model, self.class_names, side, host_variables, self._origin)
        return create_detector(model, self._device, image_size)
