"""The device mesh of a run. Each device takes one shard of the batch."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxdet.core.process_group import SINGLE_PROCESS, ProcessGroup
from jaxdet.runtime.memory import get_usable_memory

RESIDENT_FRACTION = 0.4  # of a device's memory that the images may take


@dataclass(frozen=True)
class DeviceMesh:
    """The devices of a run, on one axis.

    `devices` are those of every process in `process_group`, ordered by process.
    """

    devices: Sequence[Any]
    process_group: ProcessGroup = SINGLE_PROCESS

    def __hash__(self) -> int:
        return hash(tuple(self.devices))

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @functools.cached_property
    def replicated(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), ("batch",)), PartitionSpec())

    @functools.cached_property
    def split(self) -> NamedSharding:
        return NamedSharding(self.replicated.mesh, PartitionSpec("batch"))

    def replicate(self, tree: Any) -> Any:
        return self._put_arrays(tree, self.replicated)

    def get_local_rows(self, batch: int) -> slice:
        """Return this process's shard of a batch."""
        local_indices = [
            i
            for i, device in enumerate(self.devices)
            if device.process_index == self.process_group.rank
        ]
        rows_per_device = batch // len(self.devices)
        return slice(local_indices[0] * rows_per_device, (local_indices[-1] + 1) * rows_per_device)

    def shard(self, tree: Any) -> Any:
        """Split `tree`, which has the `get_local_rows` of a batch, among the devices."""
        return self._put_arrays(tree, self.split)

    def _put_arrays(self, tree: Any, sharding: NamedSharding) -> Any:
        if self.process_group.size == 1:
            return jax.device_put(tree, sharding)
        return jax.make_array_from_process_local_data(sharding, jax.tree.map(np.asarray, tree))

    def can_hold(self, size: int | None) -> bool:
        """Return whether `size` bytes of images fit on each device. None means images on disk."""
        if size is None or self.platform == "cpu":  # whose devices would each take a copy
            return size is not None and size * (len(self.devices) - 1) < get_usable_memory() / 2
        return size <= RESIDENT_FRACTION * (self.devices[0].memory_stats() or {}).get(
            "bytes_limit", 0
        )
