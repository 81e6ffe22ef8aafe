"""A run's images: each decoded once and shrunk, then held in memory or else on disk."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int, UInt32

from jaxdet.core.boxes import compute_area
from jaxdet.core.console import logger
from jaxdet.core.errors import FileError
from jaxdet.core.letterbox import Letterbox, select_canvas
from jaxdet.core.process_group import SINGLE_PROCESS, ProcessGroup
from jaxdet.core.threads import map_ahead
from jaxdet.data.dataset import Dataset, KeypointSchema, Sample, Split
from jaxdet.data.quality.image_metadata import load_image_metadata
from jaxdet.data.quality.leaks import find_leaks
from jaxdet.io.files import get_cache_directory
from jaxdet.io.image_io import Rgb, read_image
from jaxdet.runtime.memory import get_usable_memory
from jaxdet.training.data.disk_cache import DiskImages, pack_pixels, shrink_to_side, store_image

MEMORY_FRACTION = 0.5  # of free memory, for resident images

Fingerprint = list[tuple[str, int, int]]
"""For each image in order: its file's name, and the CRC-32 of its bytes and of its labels."""


@dataclass(frozen=True)
class ImageSet:
    """One split's samples and their shrunk pixels.

    Attributes:
        pixels: each image at its slot's top left, a word for each pixel.
        sizes: the width and height that each takes up.
    """

    samples: list[Sample]
    pixels: UInt32[np.ndarray, "n side side"] | DiskImages
    sizes: Int[np.ndarray, "n 2"]
    keypoint_schema: KeypointSchema | None = None

    def compute_class_masks(self, class_count: int) -> Bool[np.ndarray, "n classes"] | None:
        """Return which classes each image labels, or None if all label every class."""
        if all(sample.labelled is None for sample in self.samples):
            return None
        masks = np.zeros((len(self.samples), class_count), bool)
        for mask, sample in zip(masks, self.samples, strict=True):
            mask[slice(None) if sample.labelled is None else list(sample.labelled)] = True
        return masks

    @property
    def box_size(self) -> float:
        """The boxes' mean √(wh), in these images' pixels."""
        pairs = zip(self.samples, self.sizes.prod(axis=1), strict=True)
        return float(
            np.sqrt(np.concatenate([compute_area(s.boxes) * size for s, size in pairs])).mean()
        )

    def __getitem__(self, index: int) -> UInt32[np.ndarray, "height width"]:
        width, height = self.sizes[index]
        return self.pixels[index][:height, :width]


@dataclass(frozen=True)
class TrainValData:
    """The loaded images of a run.

    Attributes:
        letterboxes: of `val`'s images.
        leaks: the indices of those that recur in `train`.
        size: their bytes in memory; None if they are on disk.
    """

    train: ImageSet
    val: ImageSet
    letterboxes: list[Letterbox]
    leaks: list[int]
    fingerprints: dict[str, Fingerprint]
    size: int | None


def load_images(
    dataset: Dataset, side: int, skip_invalid: bool, process_group: ProcessGroup = SINGLE_PROCESS
) -> TrainValData:
    """Load train and val.

    Several processes always stream, so that each reads only its own images.
    """
    splits = dataset.splits["train"], dataset.splits["val"]
    for split in () if skip_invalid else splits:
        split.require_valid(skip_invalid)
    required_bytes = 4 * side**2 * sum(len(split.samples) for split in splits)
    in_memory = process_group.size == 1 and required_bytes <= MEMORY_FRACTION * get_usable_memory()
    if not in_memory:
        logger.info(
            f"Streaming {required_bytes / 1e9:.1f} GB of images, "
            f"through {get_cache_directory('pictures')}."
        )
    (train, train_metadata), (val, val_metadata) = (
        _load_split(split, dataset.keypoint_schema, side, in_memory, skip_invalid, process_group)
        for split in splits
    )
    val_paths, train_paths = (
        [sample.image_path for sample in subset.samples] for subset in (val, train)
    )
    leaks = find_leaks(val_paths, val_metadata, train_paths, train_metadata)
    return TrainValData(
        train,
        val,
        _create_letterboxes(val_metadata, side),
        [index for index, path in enumerate(val_paths) if path in leaks],
        {
            name: list(map(compute_fingerprint, subset.samples, metadata["crc"].tolist()))
            for name, subset, metadata in [
                ("train", train, train_metadata),
                ("val", val, val_metadata),
            ]
        },
        required_bytes if in_memory else None,
    )


def compute_fingerprint(sample: Sample, crc: int) -> tuple[str, int, int]:
    """Return the sample's file name, `crc` (of its image's bytes) and the CRC-32 of its labels."""
    labels = zlib.crc32(sample.classes.tobytes() + sample.boxes.tobytes())
    if sample.keypoints is not None:
        labels = zlib.crc32(sample.keypoints.tobytes(), labels)
    if sample.labelled is not None or sample.weight != 1:
        settings = (sample.labelled and sorted(sample.labelled), sample.weight)
        labels = zlib.crc32(repr(settings).encode(), labels)
    return sample.image_path.name, crc, labels


def allocate_aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Allocate zeros on a 64-byte boundary, which JAX's CPU device then uses without copying."""
    count = int(np.prod(shape))
    words = np.zeros(count + 16, np.uint32)
    start = -words.ctypes.data % 64 // 4
    return words[start : start + count].reshape(shape)


def _load_split(
    split: Split,
    keypoint_schema: KeypointSchema | None,
    side: int,
    in_memory: bool,
    skip: bool,
    process_group: ProcessGroup,
) -> tuple[ImageSet, np.ndarray]:
    paths = [sample.image_path for sample in split.samples]
    errors = list[FileError]()
    slots = allocate_aligned((len(paths) * in_memory, side, side))
    filled_slots = set()

    def store_pixels(index: int, metadata_row: np.void, rgb: Rgb) -> None:
        if in_memory:
            words = pack_pixels(shrink_to_side(rgb, side))
            slots[index, : words.shape[0], : words.shape[1]] = words
            filled_slots.add(index)
        else:
            store_image(metadata_row, side, shrink_to_side(rgb, side))

    metadata = load_image_metadata(paths, errors, store_pixels, process_group)
    usable = np.flatnonzero(metadata["size"][:, 0]).tolist()
    samples = [split.samples[index] for index in usable]
    split.require_valid(skip, errors, any(len(sample.boxes) for sample in samples))
    pixels: np.ndarray | DiskImages
    if in_memory:
        unfilled: Iterable[int] = [index for index in usable if index not in filled_slots]
        list(map_ahead(lambda i: store_pixels(i, metadata[i], read_image(paths[i])), unfilled))
        for slot, index in enumerate(usable):
            if slot != index:
                slots[slot] = slots[index]
        pixels = slots[: len(usable)]
    else:
        pixels = DiskImages([sample.image_path for sample in samples], metadata[usable], side)
    sizes = np.array(
        [letterbox.scaled_size for letterbox in _create_letterboxes(metadata[usable], side)]
    )
    return ImageSet(samples, pixels, sizes, keypoint_schema), metadata[usable]


def _create_letterboxes(metadata: np.ndarray, side: int) -> list[Letterbox]:
    sizes = [(width, height) for width, height in metadata["size"].tolist()]
    return [Letterbox(size, select_canvas(size, side)) for size in sizes]
