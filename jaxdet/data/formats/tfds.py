"""TensorFlow Datasets' format, read and written without TensorFlow."""

import contextlib
import hashlib
import io
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.data.dataset import Dataset, KeypointSchema, Repair, Sample
from jaxdet.data.formats.layout import get_split_name
from jaxdet.data.pixel_labels import Object, SplitBuilder
from jaxdet.io.files import get_cache_directory, write_atomically
from jaxdet.io.image_io import SUFFIXES, read_upright_size

SCHEME = "tfds://"
_NAME = re.compile(r"([a-z][a-z0-9_]*(?:/\w[\w.-]*)?)(?::(\d+\.\d+\.\d+))?")
_YX = [1, 0, 3, 2]


def read_tfds(address: str, keypoints: bool) -> Dataset:
    """Read a TensorFlow dataset, unpacking its images into the cache as ordinary files."""
    tfds = _import_tfds()
    directory = _open_prepared_dataset(address)
    try:
        builder = tfds.builder_from_directory(directory)
        features = builder.info.features
        metadata = builder.info.metadata or {}
        classes = tuple(features["objects"]["label"].names)
        columns = features["objects"].keys()
        if "image" not in features or "bbox" not in columns:
            raise KeyError("image, or objects/bbox")
        keypoint_schema = None
        if keypoints and "keypoints" in columns:
            flip_indices = tuple(metadata["flip_idx"]) if metadata.get("flip_idx") else None
            keypoint_schema = KeypointSchema(
                features["objects"]["keypoints"].shape[0], flip_indices
            )
        data_directory = (
            get_cache_directory("tfds") / hashlib.sha256(bytes(directory)).hexdigest()[:16]
        )
        splits = {}
        for stored in builder.info.splits:
            if (name := get_split_name([stored]) or "train") not in splits:
                split = SplitBuilder(keypoint_schema.keypoints if keypoint_schema else 0)
                decoders = {"image": tfds.decode.SkipDecoding()}
                records = builder.as_data_source(stored, decoders=decoders)
                for index in range(len(records)):
                    _add_example(split, records[index], data_directory / name, index)
                splits[name] = split.finish(name)
    except (KeyError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        message = (
            "not a detection dataset in array_record files, with image and objects/{bbox,label}"
        )
        raise FileError(directory, f"{message}: {str(error)[:300]}") from None
    return Dataset(classes, splits, keypoint_schema, metadata.get("mirror", True))


def write_tfds(dataset: Dataset, address: str) -> Path:
    """Write a TensorFlow dataset with the images' original bytes, and return its directory."""
    tfds = _import_tfds()
    name, version = _parse_address(address)
    if "/" in name:
        raise JaxdetError("a name to write has no '/', as in tfds://my_site")
    if (directory := _get_data_directory() / name / (version or "1.0.0")).exists():
        raise FileError(directory, "exists; choose another name, or a version as in NAME:2.0.0")
    objects = {
        "bbox": tfds.features.BBoxFeature(),
        "label": tfds.features.ClassLabel(names=dataset.classes),
    }
    if keypoint_schema := dataset.keypoint_schema:
        objects["keypoints"] = tfds.features.Tensor(
            shape=(keypoint_schema.keypoints, 3), dtype=np.float32
        )
    features = {"image": tfds.features.Image(), "image/filename": tfds.features.Text()}
    metadata = {
        "mirror": dataset.allows_flip,
        "flip_idx": keypoint_schema and keypoint_schema.flip_indices,
    }

    def generate_examples(samples: Any) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, sample in enumerate(samples):
            image = {"image": io.BytesIO(sample.image_path.read_bytes())}
            yield (
                index,
                image
                | {"image/filename": sample.image_path.name, "objects": _encode_objects(sample)},
            )

    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[name-defined, call-arg]
        VERSION = tfds.core.Version(directory.name)

        def _info(self) -> Any:
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(
                    features | {"objects": tfds.features.Sequence(objects)}
                ),
                metadata=tfds.core.MetadataDict(metadata),
            )

        def _split_generators(self, _: Any) -> Any:
            splits = {name: s.samples for name, s in dataset.splits.items() if s.samples}
            return {
                "validation" if n == "val" else n: generate_examples(s) for n, s in splits.items()
            }

        def _generate_examples(self) -> None:
            """Do nothing: `_split_generators` creates its own generators."""

    Builder.name = name
    builder = Builder(data_dir=_get_data_directory(), file_format="array_record")
    with contextlib.redirect_stdout(io.StringIO()):  # TFDS would print a download message
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    return directory


def _encode_objects(sample: Sample) -> dict[str, Any]:
    boxes = [_import_tfds().features.BBox(*box) for box in sample.boxes[:, _YX].tolist()]
    points = {} if sample.keypoints is None else {"keypoints": sample.keypoints}
    return {"bbox": boxes, "label": sample.classes.tolist(), **points}


def _add_example(split: SplitBuilder, record: dict[str, Any], directory: Path, index: int) -> None:
    stored_name = record.get("image/filename", b"")
    if isinstance(stored_name, bytes):
        stored_name = stored_name.decode(errors="replace")
    name = Path(stored_name).name
    if Path(name).suffix.lower() not in SUFFIXES or not name.isprintable():
        name = f"{index:07}.jpg"
    image = directory / name
    if image in split.samples:
        image = directory / str(index) / name
    if not image.exists() or image.read_bytes() != record["image"]:
        write_atomically(image, record["image"], durable=False)
    labels = record["objects"]
    try:
        size = read_upright_size(image)
        objects = []
        for row, box in enumerate(np.reshape(labels["bbox"], (-1, 4))[:, _YX]):
            points = labels["keypoints"][row] * (*size, 1) if split.keypoints else None
            if "is_crowd" in labels and labels["is_crowd"][row]:
                split.repairs.append(Repair("crowds dropped", image))
            else:
                objects.append(Object(int(labels["label"][row]), box * (size * 2), None, points))
        split.add(image, objects, image, size)
    except FileError as error:
        split.errors.append(error)


def _open_prepared_dataset(address: str) -> Path:
    """Return the directory of the version that is named, or else of the newest."""
    name, version = _parse_address(address)
    directory = _get_data_directory() / name
    info_paths = [*directory.glob("*/dataset_info.json")] or [
        *directory.glob("*/*/dataset_info.json")
    ]
    versions = [
        p.parent for p in info_paths if re.fullmatch(version or r"\d+\.\d+\.\d+", p.parent.name)
    ]
    if not versions:
        raise JaxdetError(
            f"{address} is not prepared in {_get_data_directory()}; is TFDS_DATA_DIR set?"
        )
    if len(configs := sorted({path.parent.name for path in versions})) > 1:
        raise JaxdetError(f"name one of {configs}, as in {SCHEME}{name}/{configs[0]}")
    return max(versions, key=lambda path: [int(part) for part in path.name.split(".")])


def _parse_address(address: str) -> tuple[str, str | None]:
    if not (match := _NAME.fullmatch(address.removeprefix(SCHEME))):
        raise JaxdetError(f"'{address}' must be like tfds://my_site, or tfds://my_site:1.0.0")
    return match[1], match[2]


def _get_data_directory() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser().absolute()


def _import_tfds() -> Any:
    if sys.version_info < (3, 12):
        raise JaxdetError("this needs tensorflow-datasets, which jaxdet installs from Python 3.12")
    import tensorflow_datasets  # slow to import

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True  # it would ask Google's cloud
    return tensorflow_datasets
