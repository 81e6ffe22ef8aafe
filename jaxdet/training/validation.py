"""Scoring the EMA weights after each epoch, by the same rules as `jaxdet eval`."""

import itertools
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdet.core.detections import Detections
from jaxdet.core.letterbox import GREY, Letterbox
from jaxdet.core.threads import map_ahead
from jaxdet.evaluation.scores import SCORING_CONFIDENCE, Scores
from jaxdet.inference.nms import MAX_DETECTIONS, select_detections
from jaxdet.losses.assigner import LabelCoverage, Targets
from jaxdet.models.model import Model
from jaxdet.models.spec import scale_images, select_top_candidates
from jaxdet.models.variable_trees import Variables, fold_batch_norm
from jaxdet.runtime.implementations import select_implementations
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.runtime.programs import Program
from jaxdet.training.config.schema import Config
from jaxdet.training.data.images import TrainValData
from jaxdet.training.data.loader import Batch, compute_slot_count, pad_targets
from jaxdet.training.loss_function import LossFunction
from jaxdet.training.objective import ObjectiveConstants
from jaxdet.training.optimizers.hyperparameters import schedule_loss
from jaxdet.training.packing import PackedTree

TOP_K = 2048


class _BatchResult(NamedTuple):
    """The outputs of validating one batch.

    `candidates` stays on the device unless an image needs more than `top_candidates`.
    """

    candidates: Any
    top_candidates: Any
    losses: Any
    is_finite: Any


class Validator:
    def __init__(
        self,
        model: Model,
        images: TrainValData,
        config: Config,
        mesh: DeviceMesh,
        resident: bool,
    ) -> None:
        self._names = model.names
        self._mesh = mesh
        self._nms = model.spec.needs_nms
        self._val = images.val
        self._letterboxes = images.letterboxes
        self._leaks = images.leaks
        pairs = zip(self._val.samples, self._letterboxes, strict=True)
        self._labels = [
            sample.get_labels(sample_letterbox.original, model.names)
            for sample, sample_letterbox in pairs
        ]
        if not config.pose:
            self._labels = [replace(labels, keypoints=None) for labels in self._labels]
        self._class_masks = self._val.compute_class_masks(len(model.names))
        assert config.precision is not None
        self._programs: dict[tuple[int, int], Program] = {}
        loss = LossFunction.create(model.spec, config.loss.factory)
        self._static_arguments = (loss, mesh.platform, config.precision)
        self._size = config.batch_size
        self._slots = compute_slot_count(max(map(len, self._labels)))
        indices_by_canvas = defaultdict[tuple[int, int], list[int]](list)
        for index, letterbox in enumerate(self._letterboxes):
            indices_by_canvas[letterbox.canvas].append(index)
        self._batch_indices = [
            list(indices)
            for group in indices_by_canvas.values()
            for indices in itertools.batched(group, self._size)
        ]
        self._resident = list(map(self._load_batch, self._batch_indices)) if resident else None

    def create_programs(
        self, variables: Variables, constants: ObjectiveConstants
    ) -> tuple[Any, ...]:
        """Start compiling a program for each canvas that lacks one. Return their shared arguments.

        BatchNorm is folded on the host, since each canvas would otherwise compile that again.
        """
        arguments = (self._mesh.replicate(fold_batch_norm(variables)), constants.hyperparameters)
        for indices in self._batch_indices:
            if (canvas := self._letterboxes[indices[0]].canvas) not in self._programs:
                self._programs[canvas] = Program(
                    partial(_validate_batch, *self._static_arguments),
                    arguments=(*arguments, self._load_batch(indices)),
                    result=_BatchResult(*_BatchResult._fields),
                    sharding=self._mesh.replicated,
                )
        return arguments

    def __call__(
        self, variables: Variables, constants: ObjectiveConstants
    ) -> tuple[Scores, np.ndarray] | None:
        """Return the scores and each loss term's mean, or None if an output is not finite."""
        arguments = self.create_programs(variables, constants)
        batches = self._resident or map_ahead(self._load_batch, self._batch_indices, workers=2)
        results = (
            (indices, self._programs[self._letterboxes[indices[0]].canvas](*arguments, x))
            for indices, x in zip(self._batch_indices, batches, strict=True)
        )
        detections: dict[int, Detections] = {}
        loss_sums = np.zeros(())
        for batch_detections, losses in map_ahead(self._select_detections, results):
            if not batch_detections:
                return None
            detections |= batch_detections
            loss_sums = loss_sums + losses * len(batch_detections)
        ordered = [detections[index] for index in range(len(detections))]
        return Scores(ordered, self._labels, self._leaks), loss_sums / len(detections)

    def _select_detections(
        self, item: tuple[list[int], _BatchResult]
    ) -> tuple[dict[int, Detections], Any]:
        """Return the detections by image index, or none if an output is not finite, and losses."""
        indices, result = item
        top_candidates, losses, is_finite = jax.device_get(result[1:])
        if not is_finite:
            return {}, losses
        detections = {}
        for row, index in enumerate(indices):
            rules = (self._letterboxes[index], self._names, SCORING_CONFIDENCE)
            selected = select_detections(top_candidates[row], *rules, nms=self._nms)
            # NMS is greedy by score, so the top k suffice if they fill the limit or hold every
            # candidate above the threshold.
            if len(selected) < MAX_DETECTIONS and top_candidates[row, -1, 4] > SCORING_CONFIDENCE:
                selected = select_detections(
                    np.asarray(result.candidates)[row], *rules, nms=self._nms
                )
            detections[index] = self._val.samples[index].filter_detections(selected, self._names)
        return detections, losses

    def _load_batch(self, indices: list[int]) -> Batch:
        """Return the images `indices`, repeated until they fill a batch."""
        indices = np.resize(indices, self._size).tolist()
        local_rows = self._mesh.get_local_rows(self._size)
        letterboxes = [self._letterboxes[index] for index in indices]
        images = np.full((self._size, *letterboxes[0].canvas[::-1], 3), GREY, np.uint8)
        for row in range(len(letterboxes))[local_rows]:
            words = self._val[indices[row]]
            left, top = letterboxes[row].offset
            height, width = words.shape
            pixels = words[..., None].view(np.uint8)
            images[row, top : top + height, left : left + width] = pixels[..., :3]
        labels = [self._labels[index] for index in indices]
        targets = _create_targets(letterboxes, labels, (self._size, self._slots))
        if self._class_masks is not None:
            masks = self._class_masks[indices][:, None]
            coverage = LabelCoverage(masks.repeat(4, axis=1), np.zeros((self._size, 2, 3), "f4"))
            targets = targets._replace(coverage=coverage)
        batch = Batch(images, targets)  # type: ignore[arg-type]
        return self._mesh.shard(jax.tree.map(lambda array: array[local_rows], batch))


def _validate_batch(
    loss: LossFunction,
    platform: str,
    dtype: str,
    variables: Variables,
    packed_hyperparameters: PackedTree,
    batch: Batch,
) -> _BatchResult:
    hyperparameters = packed_hyperparameters.unpack()
    last_step = (hyperparameters["epochs"] - 1) * hyperparameters["steps_per_epoch"]
    with select_implementations(platform):
        outputs = loss.spec.apply_inference(variables, scale_images(batch.images, dtype))
        losses = loss(outputs, batch.targets, schedule_loss(hyperparameters, last_step))
    candidates = loss.spec.compute_candidates(outputs)
    top_candidates = select_top_candidates(candidates, TOP_K)
    is_finite = jnp.isfinite(candidates).all() & jnp.isfinite(losses).all()
    return _BatchResult(candidates, top_candidates, losses, is_finite)


def _create_targets(
    letterboxes: list[Letterbox], labels: list[Detections], shape: tuple[int, int]
) -> Targets:
    pairs = list(zip(letterboxes, labels, strict=True))
    boxes = np.concatenate([letterbox.to_canvas(label.boxes) for letterbox, label in pairs])
    canvas_keypoints = [
        box.keypoints_to_canvas(x.keypoints) for box, x in pairs if x.keypoints is not None
    ]
    classes = np.concatenate([label.classes for label in labels])
    image_indices = np.repeat(np.arange(len(labels)), [len(label) for label in labels])
    return pad_targets(
        boxes,
        classes,
        np.concatenate(canvas_keypoints) if canvas_keypoints else None,
        image_indices,
        shape,
    )
