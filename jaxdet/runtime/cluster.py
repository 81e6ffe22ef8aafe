"""Joining the other processes of a job, on this machine and on others."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxdet.core.console import console, logger
from jaxdet.core.errors import JaxdetError
from jaxdet.core.process_group import SINGLE_PROCESS, ProcessGroup

_CLUSTER_VARIABLES = ("JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID")


@contextlib.contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Join the job's processes, before JAX opens any device. Only process 0 logs meanwhile."""
    if not jax.distributed.is_initialized():
        gpu_count = len(list(Path("/dev").glob("nvidia[0-9]*")))
        if settings := read_cluster_settings(os.environ, gpu_count):
            jax.distributed.initialize(**settings)
        elif int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) > 1:
            logger.info(
                "This job has several nodes, but only this one is used. Start it with srun."
            )
    if not jax.distributed.is_initialized():
        yield SINGLE_PROCESS
        return
    was_quiet = console.quiet
    console.quiet = console.quiet or jax.process_index() > 0
    try:
        yield ProcessGroup(jax.process_index(), jax.process_count(), _gather_bytes)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not re.search("gloo|nccl|coordination", str(error), re.IGNORECASE):
            raise
        raise JaxdetError(
            f"another process of this job was lost ({str(error)[:200]}). The same command resumes."
        ) from None
    finally:
        console.quiet = was_quiet


def read_cluster_settings(environment: Mapping[str, str], gpu_count: int) -> dict[str, Any] | None:
    """Return the arguments of `jax.distributed.initialize`, or None for a single process.

    `gpu_count` is this machine's.
    """
    if any(name in environment for name in _CLUSTER_VARIABLES[1:]):
        address, count, rank = (environment.get(name, "") for name in _CLUSTER_VARIABLES)
        if not (address and count.isdecimal() and rank.isdecimal() and int(rank) < int(count)):
            raise JaxdetError(
                f"set all of {', '.join(_CLUSTER_VARIABLES)}, with ids that count from 0"
            )
        settings = {"coordinator_address": address, "num_processes": int(count)}
        return settings | {"process_id": int(rank), "cluster_detection_method": "deactivate"}
    if int(environment.get("SLURM_STEP_NUM_TASKS", 1)) < 2:  # it is set only under srun
        return None
    # JAX would give each task one GPU, by its index. Here a node's tasks divide all visible ones.
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
    by_node = [int(tasks) for tasks, repeats in counts for _ in range(int(repeats or 1))]
    tasks = by_node[int(environment["SLURM_NODEID"])]
    local_rank = int(environment["SLURM_LOCALID"])
    if visible := environment.get("CUDA_VISIBLE_DEVICES"):
        gpu_count = len(visible.split(","))
    if "SLURM_GPUS_PER_TASK" in environment or gpu_count < tasks:  # they are this task's alone
        tasks = 1
        local_rank = 0
    gpus_per_task = max(gpu_count // tasks, 1)
    device_ids = list(range(local_rank * gpus_per_task, (local_rank + 1) * gpus_per_task))
    return {"cluster_detection_method": "slurm", "local_device_ids": device_ids}


def broadcast_from_process_0(tree: Any, process_group: ProcessGroup) -> Any:
    """Return process 0's arrays. The other processes' must have the same shapes."""
    if process_group.size == 1:
        return tree
    leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, tree))
    concatenated = np.concatenate([leaf.ravel().view(np.uint8) for leaf in leaves])
    shared = np.asarray(multihost_utils.broadcast_one_to_all(concatenated), np.uint8)
    parts = np.split(shared, np.cumsum([leaf.nbytes for leaf in leaves[:-1]]))
    pairs = zip(parts, leaves, strict=True)
    return jax.tree.unflatten(
        structure, [p.copy().view(leaf.dtype).reshape(leaf.shape) for p, leaf in pairs]
    )


def _gather_bytes(local_bytes: bytes) -> list[bytes]:
    lengths = multihost_utils.process_allgather(np.int32(len(local_bytes))).tolist()
    padded = local_bytes.ljust(1 << max(*lengths, 256).bit_length())  # few shapes, so few programs
    rows = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]
