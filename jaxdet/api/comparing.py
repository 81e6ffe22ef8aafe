"""Comparing optimizers, models and settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxdet.api.common import Location, require_jax
from jaxdet.core.console import logger
from jaxdet.data.reading import read_dataset

if TYPE_CHECKING:
    from jaxdet.studies.comparison import Comparison


def compare(
    study: Location | Mapping[str, Any],
    *,
    out: Location,
    device: str = "auto",
    skip_invalid: bool = False,
    **settings: Any,
) -> "Comparison | None":
    """Run a study in the directory `out`, or resume it, and write its report there.

    Several jobs may call this with one `out`, and share the trials. A job returns None when the
    others hold all that is left; the last to finish writes the report.

    Args:
        study: a YAML file, the name of a bundled study, or such a file's content.
        device: "auto", "cpu", "gpu" or "tpu".
        skip_invalid: go on without the images that cannot be used, and list them.
        settings: override the study's `seeds` or `folds`, or the settings that its arms share.
    """
    require_jax()
    from jaxdet.studies.comparison import summarize_study
    from jaxdet.studies.partition import partition_dataset
    from jaxdet.studies.report import write_report
    from jaxdet.studies.runner import Runner, uses_feature_matching
    from jaxdet.studies.study import read_study
    from jaxdet.studies.trials import TrialScheduler

    directory = Path(out).expanduser()
    resolved_study = read_study(study, settings)
    design = resolved_study.design
    scheduler = TrialScheduler(resolved_study, directory)
    assert resolved_study.shared.data is not None
    optional = [] if design.folds else ["test"]
    dataset = read_dataset(
        resolved_study.shared.data,
        ["train", "val"],
        optional,
        keypoints=resolved_study.needs_keypoints,
    )
    dataset.require_outside(directory)
    dataset = resolved_study.shared.classes.apply(dataset)
    partition = partition_dataset(
        dataset, design, resolved_study.tunes, skip_invalid, uses_feature_matching(directory)
    )
    logger.info("\n".join(partition.notes))
    runner = Runner(scheduler, partition, directory, device)
    runner.check_arms()
    if not runner.run():
        logger.info("Other jobs hold the remaining trials. The last to finish writes the report.")
        return None
    comparison = summarize_study(
        scheduler, directory, dataset.classes, partition.notes, runner.failures
    )
    write_report(comparison)
    return comparison
