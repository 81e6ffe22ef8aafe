"""Checking a dataset, and writing it in another format."""

from dataclasses import replace
from pathlib import Path

from jaxdet.api.common import Location
from jaxdet.core.errors import JaxdetError
from jaxdet.core.process_group import SINGLE_PROCESS
from jaxdet.data.dataset import SPLITS, Dataset, Split
from jaxdet.data.discovery import locate_dataset
from jaxdet.data.formats.tfds import write_tfds
from jaxdet.data.quality.checking import DatasetIssue, DatasetReport, check_dataset
from jaxdet.data.reading import is_address, read_as_stored
from jaxdet.data.splits import hold_out_val
from jaxdet.io.files import write_json


def check(data: Location, *, out: Location | None = None) -> DatasetReport:
    """Count a dataset's images and labels, and list its problems, without raising for them.

    Args:
        out: a directory for `check.json`, a contact sheet, a plot, and pairs of recurring images.
    """
    path = None if is_address(data) else Path(data).expanduser()
    try:
        path = path and locate_dataset(path)
        root = path and (path if path.is_dir() else path.parent)
        dataset = read_as_stored(data, ("train", "val"), ["test"], keypoints=True)
        result = check_dataset(dataset, root)
    except JaxdetError as error:
        result = DatasetReport(Dataset((), {}), [DatasetIssue.from_error(error)])
    try:
        if result.trainable and "train" not in result.dataset.splits:
            raise JaxdetError("there is no train split")
        if result.trainable and result.dataset.lacks_val:
            count = len(hold_out_val(result.dataset, SINGLE_PROCESS).splits["val"].samples)
            message = f"a seeded {count:,} images of train will be held out as val"
            result.problems.append(DatasetIssue("no val", None, None, message))
    except JaxdetError as error:
        result.problems.append(DatasetIssue.from_error(error))
    if out is not None:
        from jaxdet.data.quality.check_figures import write_figures  # Matplotlib is slow to import

        directory = Path(out).expanduser()
        result.dataset.require_outside(directory)
        write_json(directory / "check.json", result.to_json())
        write_figures(result, directory)
    return result


def convert(data: Location, *, out: str, skip_invalid: bool = False) -> Path:
    """Write any dataset as the TensorFlow dataset `out`, such as "tfds://my_site".

    Returns its directory, which is under `TFDS_DATA_DIR` or else `~/tensorflow_datasets`.
    """
    if not is_address(out):
        raise JaxdetError(f"--out must be like tfds://my_site, not '{out}'")
    dataset = read_as_stored(data, (), SPLITS, keypoints=True)
    splits = {}
    dataset.require_complete_labels("convert")
    for name, split in dataset.splits.items():
        split.report_repairs()
        splits[name] = Split(name, list(split.decode(lambda s, _: s, skip_invalid=skip_invalid)))
    return write_tfds(replace(dataset, splits=splits), out)
