"""The memory available to this process, within cgroup and resource limits."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def get_usable_memory() -> int:
    process = psutil.Process()
    memory_info = process.memory_info()
    available_bytes = [limit - memory_info.rss for limit in _read_cgroup_limits()]
    if psutil.LINUX:  # as `ulimit -v` and `ulimit -d` set them
        for kind, used_bytes in (
            (psutil.RLIMIT_AS, memory_info.vms),
            (psutil.RLIMIT_DATA, memory_info.data),
        ):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                available_bytes.append(limit - used_bytes)
    return max(min([psutil.virtual_memory().available, *available_bytes]), 0)


def _read_cgroup_limits() -> Iterator[int]:
    """Return the memory limits of this process's cgroup and its parents, in v1 or v2."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            leaf_directory = Path(group[1:])
            for directory in (leaf_directory, *leaf_directory.parents):
                with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                    yield int((_GROUPS / controllers / directory / name).read_text())
