"""Setting a run up, from its config to its loop."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import jax

from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError
from jaxdet.core.names import index_names
from jaxdet.data.dataset import Dataset
from jaxdet.data.reading import is_address, read_dataset
from jaxdet.io.files import write_atomically
from jaxdet.models import registry
from jaxdet.models.model import Model
from jaxdet.models.weights.file import compute_starting_checksum, read_model
from jaxdet.runtime import devices as device_runtime
from jaxdet.runtime.cluster import join_process_group
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.training.artifacts.checkpoints import has_checkpoint
from jaxdet.training.artifacts.fingerprint import RunFingerprint
from jaxdet.training.artifacts.run_directory import RunDirectory
from jaxdet.training.artifacts.run_writer import RunWriter
from jaxdet.training.config.recipe import DatasetStatistics, resolve_config
from jaxdet.training.config.schema import Config
from jaxdet.training.data.held_out import restore_held_out
from jaxdet.training.data.images import TrainValData, load_images
from jaxdet.training.device_selection import create_mesh
from jaxdet.training.result import Run
from jaxdet.training.run_messages import log_improvement, log_run_summary
from jaxdet.training.start import create_starting_model, report_transfer
from jaxdet.training.trainer import Trainer

_LESS_MEMORY = (
    "Lower --batch-size (halving it with --set accumulate=2 keeps the images in an update), "
    "lower --image-size, or choose a smaller --model."
)


def run_training(request: Config, directory: RunDirectory, device: str, skip_invalid: bool) -> Run:
    if request.data is None:
        raise JaxdetError("no dataset was given: pass --data with a data.yaml")
    with join_process_group() as process_group:
        mesh = create_mesh(request, device, process_group)
        source = read_source(request)
        model = (
            request.model
            or process_group.run_on_process_0(directory.read_architecture)
            or (source.architecture if source else None)
        )
        pose = registry.is_pose(model or "")
        dataset = read_dataset(
            request.data, ("train", "val"), keypoints=pose, process_group=process_group
        )
        dataset.require_outside(directory.path)
        dataset = restore_held_out(request.classes.apply(dataset), directory, process_group)
        if request.keep_classes:
            dataset = dataset.add_unlabelled_classes(_get_kept_classes(source, model))
        load = functools.partial(
            load_images, dataset, request.image_size, skip_invalid, process_group
        )
        return train_on_dataset(request, source, dataset, load, directory, mesh, scores_start=True)


def _get_kept_classes(source: Model | None, architecture: str | None) -> tuple[str, ...]:
    if source is None or architecture != source.architecture:
        raise JaxdetError("--keep-classes needs --weights, of the architecture that is trained")
    return source.names


def read_source(request: Config) -> Model | None:
    return None if request.weights is None else read_model(request.weights)


def read_teacher(request: Config) -> Model | None:
    if request.loss.teacher is None:
        return None
    if not request.loss.distillation:
        raise JaxdetError("'loss.teacher' has no effect unless 'loss.distillation' is above 0")
    return read_model(request.loss.teacher)


def train_on_dataset(
    request: Config,
    source: Model | None,
    dataset: Dataset,
    load: Callable[[], TrainValData],
    directory: RunDirectory,
    mesh: DeviceMesh,
    unpruned: Model | None = None,
    scores_start: bool = False,
    prepare_source: Callable[[Model], Model] | None = None,
) -> Run:
    """Train or resume. `load` is slow, so it is called only once the directory is locked.

    With `scores_start`, a `source` that knows every class is a candidate for the best weights.
    `prepare_source` changes the starting weights of a new run, and not the run's identity.
    """
    process_group = mesh.process_group
    classes = dataset.classes
    device = mesh.devices[0]
    with contextlib.ExitStack() as stack, device_runtime.report_out_of_memory(_LESS_MEMORY):
        process_group.run_on_process_0(lambda: stack.enter_context(directory.lock()))
        teacher = read_teacher(request)
        images = load()
        statistics = DatasetStatistics.measure(dataset, images.train)
        resolved = resolve_config(request, statistics, source, device)
        fingerprint = _create_fingerprint(request, resolved, source, teacher, classes, images)
        stored = Config.model_validate(
            process_group.run_on_process_0(lambda: directory.reconcile_settings(fingerprint))
        )
        # An earlier release stored fewer settings.
        config = resolve_config(stored, statistics, source, device)
        check_trainable(config, dataset)
        log_run_summary(config, classes, images, mesh)
        is_new_run = (
            process_group.run_on_process_0(lambda: not has_checkpoint(directory.checkpoints))
            and process_group.rank == 0
        )
        if is_new_run and dataset.splits["val"].held_out:
            write_atomically(
                directory.held_out, "".join(f"{s.image_path}\n" for s in images.val.samples)
            )
        schema = statistics.keypoint_schema
        on_transfer = functools.partial(report_transfer, config, directory)
        model = create_starting_model(
            config,
            classes,
            prepare_source(source) if is_new_run and source and prepare_source else source,
            jax.random.key(config.seed),
            keypoint_count=schema.keypoints if schema else 0,
            on_transfer=on_transfer if is_new_run else None,
            is_resumed=not is_new_run,
        )
        if not is_new_run and process_group.rank == 0 and directory.last.exists():
            with contextlib.suppress(JaxdetError):  # a damaged file is written again
                model = replace(model, origin=read_model(directory.last, config.model).origin)
        if is_new_run and model.origin == ("random",):
            logger.info(
                "Starting from random weights. Pretrained ones do far better on a small set: "
                "pass --weights with ppe, an Ultralytics .pt file or an earlier run."
            )
        run_writer = stack.enter_context(RunWriter(model, config.terms, directory, mesh))
        scores_start &= bool(
            source
            and source.architecture == config.model
            and -1 not in index_names(classes, source.names)
        )
        teacher = teacher or unpruned or source
        trainer = Trainer(model, images, config, mesh, run_writer, teacher, scores_start)
        del images  # the trainer keeps its own references
        trainer.run()
    progress = trainer.progress
    if progress.starting_row and trainer.finished:
        log_improvement(progress.starting_row, progress.best_row, directory)
    return Run(directory.path, config, progress.history, progress.best_row, progress.starting_row)


def check_trainable(config: Config, dataset: Dataset) -> None:
    """Raise if the resolved `config` has a loss that cannot be traced, or misreads `dataset`."""
    assert config.model is not None
    assert config.terms
    if not registry.create_spec(config.model, len(dataset.classes)).uses_label_coverage:
        dataset.require_complete_labels(f"the loss of '{config.model}'")


def _create_fingerprint(
    request: Config,
    resolved: Config,
    source: Model | None,
    teacher: Model | None,
    classes: tuple[str, ...],
    images: TrainValData,
) -> RunFingerprint:
    paths = {key: getattr(request, key) for key in ("data", "weights")}
    absolute = {k: str(Path(p).resolve()) for k, p in paths.items() if p and not is_address(p)}
    return RunFingerprint(
        requested=request.model_dump(exclude_unset=True),
        resolved=resolved.model_dump() | absolute,
        classes=list(classes),
        weights=compute_starting_checksum(source) if source else None,
        pictures=images.fingerprints,
        code=request.compute_code_checksum(),
        teacher=compute_starting_checksum(teacher) if teacher else None,
    )
