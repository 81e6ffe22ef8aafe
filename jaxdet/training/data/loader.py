"""Training batches, each a function of the seed and its own index alone."""

import contextlib
import functools
from collections.abc import Generator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, UInt8, UInt32

from jaxdet.core.threads import count_usable_cores, map_ahead
from jaxdet.losses.assigner import LabelCoverage, Targets
from jaxdet.runtime.memory import get_usable_memory
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.training.config.schema import Config
from jaxdet.training.data.augmentation import (
    create_partner_pool,
    sample_warp,
    transform_boxes,
    transform_keypoints,
)
from jaxdet.training.data.degradation import Degradation, degrade_images, sample_degradation
from jaxdet.training.data.images import ImageSet, allocate_aligned
from jaxdet.training.data.warp import Warp, render_warp

MIN_SLOTS = 256
MAX_PREFETCHED = 8  # steps
PREFETCH_FRACTION = 0.1  # of free memory
_ORDER, _AUGMENTATION, _DEGRADATION = range(3)  # separate streams of randomness


class Batch(NamedTuple):
    images: UInt8[Array, "batch side side 3"]
    targets: Targets


class BatchInputs(NamedTuple):
    """A batch before rendering. Its pixels are in either `dataset` or `tiles`.

    Attributes:
        dataset: every training image, replicated on each device.
        tiles: each output's four source images.
    """

    dataset: UInt32[Array, "images side side"] | None
    tiles: UInt32[ArrayLike, "batch 4 side side"] | None
    warp: Warp
    targets: Targets
    degradation: Degradation | None = None


@jax.named_scope("augmentation")
def render_batch(inputs: BatchInputs, stride: int = 1) -> Batch:
    """Render every `stride`th image of the batch."""
    tiles, warp, targets, degradation = jax.tree.map(lambda array: array[::stride], inputs[1:])
    pixels: Any = inputs.dataset if tiles is None else tiles
    images = render_warp(pixels, warp)
    return Batch(images if degradation is None else degrade_images(images, degradation), targets)


def compute_slot_count(labels: int) -> int:
    """Return the slot count for `labels` in one image. Few sizes occur, so programs are reused."""
    slots = MIN_SLOTS
    while slots < labels:
        slots *= 4
    return slots


def pad_targets(
    boxes: Float[np.ndarray, "n 4"],
    classes: Int[np.ndarray, " n"],
    keypoints: Float[np.ndarray, "n k 3"] | None,
    image_indices: Int[np.ndarray, " n"],
    shape: tuple[int, int],
) -> Targets:
    """Pack labels into the first slots of their images. `image_indices` must be sorted."""
    slots = np.arange(len(image_indices)) - np.searchsorted(image_indices, image_indices)

    def pad_array(values: np.ndarray) -> np.ndarray:
        padded = np.zeros((*shape, *values.shape[1:]), values.dtype)
        padded[image_indices, slots] = values
        return padded

    arrays: Any = (boxes, classes.astype(np.int32), image_indices >= 0, keypoints)
    return jax.tree.map(pad_array, Targets(*arrays))


class TrainDataLoader:
    """An epoch shows every image once; its last batch is filled up from the epoch's first.

    If the samples' weights differ, an epoch has the same length, and draws in proportion to them.
    """

    def __init__(
        self,
        images: ImageSet,
        config: Config,
        mesh: DeviceMesh,
        resident: bool,
        class_count: int,
    ) -> None:
        self._config = config
        self._mesh = mesh
        self._images = images
        self._resident = mesh.replicate(images.pixels) if resident else None
        self._counts = np.array([len(sample.boxes) for sample in images.samples])
        self._starts = self._counts.cumsum() - self._counts
        self._boxes = np.concatenate([sample.boxes for sample in images.samples])
        classes = [sample.classes for sample in images.samples]
        self._classes = np.concatenate(classes)
        weights = np.array([sample.weight for sample in images.samples])
        self._weights = weights / weights.mean() if np.ptp(weights) else None
        self._mosaic_pool = create_partner_pool(classes, config.augmentation.balance, self._weights)
        self._class_masks = images.compute_class_masks(class_count)
        self._keypoint_schema = images.keypoint_schema if config.pose else None
        if self._keypoint_schema:
            self._keypoints = np.concatenate([np.asarray(s.keypoints) for s in images.samples])
        self._slots = compute_slot_count(4 * int(self._counts.max()))
        self._order = functools.lru_cache(maxsize=2)(self._shuffle_epoch)
        self.steps_per_epoch = config.count_steps_per_epoch(len(self._counts))

    def load_step(self, step: int) -> list[BatchInputs]:
        """Return the batches of update `step`, on the devices."""
        return self._transfer_batches(self._prepare_step(step))

    def prefetch_steps(
        self, first_step: int, stop_step: int | None = None
    ) -> Generator[list[BatchInputs]]:
        """Yield `load_step` for each step from `first_step`, prepared ahead in threads."""
        config = self._config
        steps = range(first_step, stop_step or config.epochs * self.steps_per_epoch)
        if self._resident is not None:
            yield from map_ahead(self.load_step, steps, workers=1)
            return
        import grain  # slow to import

        rows = self._mesh.get_local_rows(config.batch_size)
        step_bytes = 16 * (rows.stop - rows.start) * config.image_size**2 * config.accumulate
        count = int(
            np.clip(PREFETCH_FRACTION * get_usable_memory() // step_bytes, 1, MAX_PREFETCHED)
        )
        options = grain.ReadOptions(min(count, count_usable_cores()), prefetch_buffer_size=count)
        dataset = grain.MapDataset.range(steps.start, steps.stop).map(self._prepare_step)
        with contextlib.closing(iter(dataset.to_iter_dataset(options))) as prepared:
            yield from map(self._transfer_batches, prepared)

    def _transfer_batches(self, batches: list[BatchInputs]) -> list[BatchInputs]:
        return [batch._replace(dataset=self._resident) for batch in self._mesh.shard(batches)]

    def _prepare_step(self, step: int) -> list[BatchInputs]:
        count = self._config.accumulate
        return [self._prepare_batch(step * count + offset) for offset in range(count)]

    def _prepare_batch(self, index: int) -> BatchInputs:
        """Draw the augmentation and transform the labels, for this process's rows."""
        config = self._config
        size = self._config.batch_size
        epoch, position = divmod(index, self.steps_per_epoch * config.accumulate)
        sample_indices = self._order(epoch).take(position * size + np.arange(size), mode="wrap")
        settings = config.augmentation
        if epoch >= config.epochs - (settings.plain_epochs or 0):
            settings = settings.model_copy(update={"mosaic": 0.0})
        rng = np.random.default_rng([config.seed, _AUGMENTATION, index])
        sizes = self._images.sizes
        warp = sample_warp(
            rng, sample_indices, self._mosaic_pool, sizes, config.image_size, settings
        )

        sources = np.ravel(warp.image_indices)
        counts = self._counts[sources] * (np.reshape(warp.sizes, (-1, 2))[:, 0] > 0)
        tiles = np.repeat(np.arange(len(sources)), counts)
        rows = (
            self._starts[sources][tiles] + np.arange(len(tiles)) - (counts.cumsum() - counts)[tiles]
        )
        boxes, kept = transform_boxes(warp, self._boxes[rows], *divmod(tiles, 4), config.image_size)
        rows = rows[kept]
        image_indices, corners = divmod(tiles[kept], 4)
        points = None
        if self._keypoint_schema:
            location = image_indices, corners, config.image_size
            points = transform_keypoints(
                warp, self._keypoints[rows], *location, self._keypoint_schema.flip_indices
            )
        targets = pad_targets(
            boxes[kept], self._classes[rows], points, image_indices, (size, self._slots)
        )
        if self._class_masks is not None:
            # The padding around an image that is not a mosaic counts as part of that image.
            tile_images = np.where(
                np.asarray(warp.sizes)[..., 0], sources.reshape(-1, 4), sample_indices[:, None]
            ).astype(int)
            coverage = LabelCoverage(self._class_masks[tile_images], warp.to_plane)
            targets = targets._replace(coverage=coverage)
        rng = np.random.default_rng([config.seed, _DEGRADATION, index])
        degradation = sample_degradation(rng, size, settings)

        local_rows = self._mesh.get_local_rows(size)
        warp, targets, degradation = jax.tree.map(
            lambda array: array[local_rows], (warp, targets, degradation)
        )
        if self._resident is not None:
            return BatchInputs(None, None, warp, targets, degradation)
        images = np.asarray(warp.image_indices)
        slots = allocate_aligned((*images.shape, config.image_size, config.image_size))
        for row, corner in np.argwhere(np.asarray(warp.sizes)[..., 0]):
            words = self._images[images[row, corner]]
            slots[row, corner, : words.shape[0], : words.shape[1]] = words
        return BatchInputs(None, slots, warp, targets, degradation)

    def _shuffle_epoch(self, epoch: int) -> Int[np.ndarray, " images"]:
        rng = np.random.default_rng([self._config.seed, _ORDER, epoch])
        order = rng.permutation(len(self._counts))
        if self._weights is None:
            return order
        # Systematic resampling: each image's count is its weight, rounded up or down.
        positions = np.arange(len(order)) + rng.random()
        indices = np.searchsorted(self._weights[order].cumsum(), positions)
        return rng.permutation(order.take(indices, mode="clip"))
