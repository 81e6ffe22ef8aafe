"""Selecting the devices that a run trains on."""

import jax

from jaxdet.core.errors import JaxdetError
from jaxdet.core.process_group import SINGLE_PROCESS, ProcessGroup
from jaxdet.runtime import devices as device_runtime
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.training.config.schema import Config


def create_mesh(
    config: Config, device: str, process_group: ProcessGroup = SINGLE_PROCESS
) -> DeviceMesh:
    devices = device_runtime.open_devices(device)
    if device == "auto":
        device_runtime.refuse_idle_gpu(devices)
    if process_group.size > 1:
        devices = sorted(
            jax.devices(devices[0].platform), key=lambda candidate: candidate.process_index
        )
    if config.batch_size % len(devices):
        raise JaxdetError(
            f"a batch of {config.batch_size} does not divide among {len(devices)} devices; "
            f"make --batch-size a multiple of {len(devices)}"
        )
    if devices[0].platform == "cpu":
        device_runtime.keep_freed_memory()
    return DeviceMesh(devices, process_group)
