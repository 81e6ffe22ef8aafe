"""Pruning a model, fine-tuning it, and measuring both ends."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.data.class_mapping import ClassMappingConfig
from jaxdet.data.dataset import Dataset, Split
from jaxdet.data.reading import read_dataset
from jaxdet.evaluation.evaluate import score_detector
from jaxdet.inference.detector import Detector, LetterboxedImage
from jaxdet.models.backend import JaxBackend
from jaxdet.models.counting import measure_size
from jaxdet.models.model import Model
from jaxdet.models.weights.file import compute_checksum, read_model, write_model
from jaxdet.pruning.coupling import PINNED, find_coupling
from jaxdet.pruning.lamp import cut_channels
from jaxdet.pruning.reconstruction import LayerRefitter
from jaxdet.pruning.report import ModelMetrics, PruningResult, measure_latencies
from jaxdet.pruning.selection import ChannelSelector
from jaxdet.pruning.support import require_prunable
from jaxdet.training.artifacts.run_directory import RunDirectory
from jaxdet.training.config.schema import Config
from jaxdet.training.data.images import load_images
from jaxdet.training.device_selection import create_mesh
from jaxdet.training.run import train_on_dataset

REFITTING_IMAGE_COUNT = 32
MAX_REFITTING_SIZE = 320  # pixels, which bounds memory


def run_pruning(
    selector: ChannelSelector,
    request: Config,
    fine_tune: bool,
    device: str,
    skip_invalid: bool,
) -> PruningResult:
    """Prune and fine-tune, or resume."""
    model = selector.model
    speedup = selector.speedup
    out = selector.directory.path
    require_prunable(model)
    mesh = create_mesh(request, device)
    request, dataset = _read_relabelled_dataset(request, model)
    dataset.require_outside(out)

    def score_model(model: Model) -> tuple[float, float]:
        detector = Detector(JaxBackend(model, mesh.devices[0]), model.names, request.image_size)
        metrics = score_detector(detector, dataset, "val", skip_invalid=skip_invalid)
        return metrics.map50, metrics.map

    layers = find_coupling(model)

    @functools.cache
    def get_refitter() -> LayerRefitter:
        images = _load_refitting_images(dataset.splits["train"], request.image_size, skip_invalid)
        return LayerRefitter(model, layers, images)

    with ThreadPoolExecutor(1) as executor:  # selection leaves a core idle
        scoring = executor.submit(score_model, model)
        kept = selector.select_channels(layers, get_refitter)
        before = scoring.result()
    pruned = cut_channels(model, layers, kept)
    pruned = replace(pruned, origin=(*model.origin, f"pruned to a speed-up of {speedup:g}"))
    unpruned_layers = [
        "/".join(path) for path, layer in layers.items() if (layer.outputs == PINNED).all()
    ]
    logger.info(
        f"{len(unpruned_layers)} of {len(layers)} layers cannot lose outputs; "
        "pruning.json names them."
    )

    def refit_model(pruned_model: Model) -> Model:
        logger.info("Refitting each layer to the unpruned model's outputs.")
        refitted = get_refitter().refit_layers(kept)
        get_refitter.cache_clear()  # frees every layer's targets before fine-tuning
        return replace(pruned_model, variables=cut_channels(refitted, layers, kept).variables)

    def prepare_new_run(pruned_model: Model) -> Model:
        selector.write_selection(kept)
        return refit_model(pruned_model)

    if fine_tune:
        training = dataset.add_unlabelled_classes(model.names) if request.keep_classes else dataset
        load = functools.partial(load_images, training, request.image_size, skip_invalid)
        run = train_on_dataset(
            request,
            pruned,
            training,
            load,
            selector.directory,
            mesh,
            unpruned=model,
            prepare_source=prepare_new_run,
        )
        pruned = read_model(run)
        after = (run.best["map50"], run.best["map"])
    else:
        pruned = refit_model(pruned)
        _write_untuned(pruned, selector.directory)
        after = score_model(pruned)

    logger.info("Measuring both models.")
    latency_before, latency_after = measure_latencies(model, pruned)
    result = PruningResult(
        out,
        ModelMetrics(*measure_size(model.spec, model.variables), latency_before, *before),
        ModelMetrics(*measure_size(pruned.spec, pruned.variables), latency_after, *after),
        {"/".join(p): (len(x.outputs), int(kept[x.outputs].sum())) for p, x in layers.items()},
        unpruned_layers,
    )
    result.write()
    return result


def _read_relabelled_dataset(request: Config, model: Model) -> tuple[Config, Dataset]:
    """Return `request`, by default with the model's own class mapping, and its dataset."""
    dataset = read_dataset(str(request.data), ("train", "val"), keypoints=model.keypoints > 0)
    if model.keypoints and not dataset.keypoint_schema:
        raise JaxdetError("pruning a pose model needs a dataset with keypoints")
    if request.classes == ClassMappingConfig() and model.relabelling:
        classes = ClassMappingConfig.from_relabelling(model.relabelling, dataset.classes)
        request = request.model_copy(update={"classes": classes})
    return request, request.classes.apply(dataset)


def _load_refitting_images(train: Split, size: int, skip_invalid: bool) -> np.ndarray:
    labelled = [sample for sample in train.samples if len(sample.boxes)]
    sample_indices = np.random.default_rng(0).permutation(len(labelled))[:REFITTING_IMAGE_COUNT]
    canvas = (side := min(size, MAX_REFITTING_SIZE), side)
    images = replace(train, samples=[labelled[index] for index in sample_indices]).decode(
        lambda _, rgb: LetterboxedImage.from_rgb(rgb, canvas).canvas, skip_invalid=skip_invalid
    )
    return np.stack(list(images))


def _write_untuned(model: Model, directory: RunDirectory) -> None:
    holds_other_model = False
    if directory.best.exists():
        stored_checksum = compute_checksum(read_model(directory.best).variables)
        holds_other_model = stored_checksum != compute_checksum(model.variables)
    if holds_other_model or directory.record.exists():
        raise FileError(directory.path, "holds another model; choose another --out")
    write_model(model, directory.best)
