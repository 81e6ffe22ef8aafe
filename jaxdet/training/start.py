"""The model that a run starts from."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from flax.traverse_util import flatten_dict
from jax import Array

from jaxdet.core.class_scores import ClassScores
from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError
from jaxdet.core.keypoints import COCO_KEYPOINTS
from jaxdet.core.names import index_names
from jaxdet.models import registry
from jaxdet.models.model import Model
from jaxdet.models.weights.pretrained import BACKBONES, fetch_backbone, load_backbone
from jaxdet.models.weights.transfer import WeightTransferResult, transfer_weights
from jaxdet.training.artifacts.run_directory import RunDirectory
from jaxdet.training.config.schema import RANDOM, Config
from jaxdet.training.frozen import split_frozen

_MAX_LISTED_LAYERS = 6


def create_starting_model(
    config: Config,
    names: tuple[str, ...],
    source: Model | None,
    key: Array,
    keypoint_count: int = COCO_KEYPOINTS,
    on_transfer: Callable[[WeightTransferResult], None] | None = None,
    is_resumed: bool = False,
) -> Model:
    """Initialize the model, then load what fits of `source` and any published backbone.

    A resumed run has its variables in its checkpoint, so it downloads nothing.
    """
    assert config.model is not None
    spec = registry.create_spec(config.model, len(names), keypoint_count)
    variables = spec.create_variables(key, config.box_reach)
    model = Model(
        config.model, names, config.image_size, variables, ("random",), config.classes.changes
    )
    if source is not None and not (is_resumed and _differs_in_architecture(source, model)):
        result = transfer_weights(source, model, config.seed)
        _refuse_frozen_random_layers(config, result)
        if on_transfer:
            on_transfer(result)
        step = f"fine-tuned from {Path(config.weights or '').name}"
        model = replace(model, variables=result.variables, origin=(*source.origin, step))
        if config.keep_classes:
            model = replace(model, class_scores=_get_inherited_scores(source, names))
    if config.backbone.weights not in (None, RANDOM):
        model = _load_pretrained_backbone(model, config, is_resumed)
    return model


def report_transfer(config: Config, directory: RunDirectory, result: WeightTransferResult) -> None:
    keys = ("loaded", "not_loaded", "unused", "shared_classes")
    directory.write_transfer({key: getattr(result, key) for key in keys})
    total = len(result.loaded) + len(result.not_loaded)
    logger.info(f"Loaded {len(result.loaded)} of {total} tensors from {config.weights}.")
    if result.not_loaded:
        kept = f", but for the classes {result.shared_classes}" if result.shared_classes else ""
        logger.info(f"  Not loaded{kept}: {_format_layers(result.not_loaded)}")
    if result.unused:
        logger.info(
            f"  Unused: {len(result.unused)} of the file's. All are named in {directory.transfer}"
        )


def _get_inherited_scores(source: Model, names: tuple[str, ...]) -> ClassScores:
    """Return `source`'s record by `names`. A class with none counts as learnt, and stays so."""
    pairs = zip(names, index_names(names, source.names), strict=True)
    return {name: source.class_scores.get(source.names[i], {}) for name, i in pairs if i >= 0}


def _differs_in_architecture(source: Model, model: Model) -> bool:
    """Return whether the run's architecture is not that of `source`.

    If so, `source` determines no shapes, and a resumed run needs nothing from it.
    """
    names = (registry.get_detector_name(x.architecture) for x in (source, model))
    return len(set(names)) > 1


def _load_pretrained_backbone(model: Model, config: Config, is_resumed: bool) -> Model:
    pretrained = BACKBONES[model.architecture]
    source = str(config.backbone.weights)
    if not is_resumed:
        file = fetch_backbone(pretrained) if source == pretrained.repository else Path(source)
        model = replace(model, variables=load_backbone(pretrained, file, model.variables))
        factor = f"learns at {config.backbone.rate_factor:g} of the learning rate"
        treatment = "is frozen" if config.backbone.freeze else factor
        logger.info(f"The backbone is from {source}, and {treatment}.")
    step = f"backbone {pretrained.repository} ({pretrained.licence})"
    return replace(model, origin=(*model.origin, step))


def _refuse_frozen_random_layers(config: Config, result: WeightTransferResult) -> None:
    unloaded = [name for name in result.not_loaded if name.split("/")[1] == "backbone"]
    if unloaded and config.backbone.freeze and config.backbone.weights is None:
        raise JaxdetError(
            f"a frozen backbone would keep random weights, since {config.weights} lacks "
            f"{_format_layers(unloaded)}"
        )
    if config.trained_layers:
        frozen = flatten_dict(split_frozen(result.variables, config)[1], sep="/")
        if unloaded := [name for name in result.not_loaded if name in frozen]:
            raise JaxdetError(
                f"trained_layers must include {_format_layers(unloaded)}, which {config.weights} "
                "does not provide"
            )


def _format_layers(tensor_names: list[str]) -> str:
    layers = sorted({"/".join(name.split("/")[1:-1]) for name in tensor_names})
    other_count = len(layers) - _MAX_LISTED_LAYERS
    suffix = f" and {other_count} more layers" if other_count > 0 else ""
    return ", ".join(layers[:_MAX_LISTED_LAYERS]) + suffix
