"""The log messages that begin and end a run."""

from jaxdet.core.console import logger
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.training.artifacts.metrics import get_headline_scores
from jaxdet.training.artifacts.run_directory import RunDirectory
from jaxdet.training.config.schema import Config
from jaxdet.training.data.images import TrainValData


def log_run_summary(
    config: Config, classes: tuple[str, ...], images: TrainValData, mesh: DeviceMesh
) -> None:
    devices = mesh.devices
    logger.info(
        f"Training {config.model} with {config.optimizer.name} on {len(images.train.samples):,} "
        f"images of {len(classes)} classes, at {config.image_size} pixels, for "
        f"{config.epochs} epoch{'s' * (config.epochs > 1)}; "
        f"{len(devices)} × {devices[0].device_kind}, {config.precision}."
    )
    if (
        config.pose
        and images.train.keypoint_schema
        and not images.train.keypoint_schema.flip_indices
    ):
        logger.info("The dataset has no 'flip_idx' to pair its keypoints, so no image is flipped.")
    if images.leaks:
        logger.info(
            f"{len(images.leaks):,} of {len(images.val.samples):,} validation images recur "
            "in train. The printed scores and the choice of the best epoch leave them out, unless "
            "no labelled image is left. `jaxdet check` lists them."
        )


def log_improvement(
    start: dict[str, float], best: dict[str, float], directory: RunDirectory
) -> None:
    before, after = (100 * get_headline_scores(row)["map"] for row in (start, best))
    if best["epoch"]:
        logger.info(
            f"Training improved on the starting weights: mAP50-95 {before:.1f} to {after:.1f}."
        )
    else:
        logger.warning(
            f"Training did not improve on the starting weights' mAP50-95 of {before:.1f}, so they "
            f"remain the run's best. The trained ones are in {directory.last}."
        )
