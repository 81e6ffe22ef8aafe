"""The devices that JAX runs on, and how programs are compiled for them."""

import contextlib
import ctypes
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import jax

from jaxdet.core.errors import JaxdetError
from jaxdet.io.files import get_cache_directory

Precision = Literal["float32", "bfloat16", "float16"]

CACHE_BYTES = 4 << 30
_NVIDIA_NODES = Path("/dev")
_CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,  # compiles a third faster, and runs as fast
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


def open_devices(kind: str) -> list[Any]:
    """Return this process's devices of `kind`: auto, cpu, gpu or tpu.

    Also enables JAX's disk cache.
    """
    if kind not in ("auto", "cpu", "gpu", "tpu"):
        raise JaxdetError(f"the device must be auto, cpu, gpu or tpu, not '{kind}'")
    _use_compilation_cache()
    # On a CPU, run programs in the calling thread, whose memory `keep_freed_memory` can keep.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    try:
        return jax.local_devices(backend=None if kind == "auto" else kind)
    except RuntimeError as error:
        raise JaxdetError(
            f"JAX cannot use the {kind} device: {error}\n{_describe_gpu_setup()}"
        ) from None


def refuse_idle_gpu(devices: list[Any]) -> None:
    """Raise if JAX has fallen back to the CPU on a machine with an NVIDIA GPU."""
    is_gpu_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    is_cpu_requested = is_gpu_hidden or jax.config.values["jax_platforms"] == "cpu"
    has_gpu = any(_NVIDIA_NODES.glob("nvidia[0-9]*")) or (
        (_NVIDIA_NODES / "dxg").exists() and Path("/usr/lib/wsl/lib/libcuda.so").exists()
    )
    if devices[0].platform == "cpu" and has_gpu and not is_cpu_requested:
        raise JaxdetError(
            f"this machine has an NVIDIA GPU, but JAX cannot use it.\n{_describe_gpu_setup()}"
        )


def _describe_gpu_setup() -> str:
    return (
        f'For an NVIDIA GPU, run: pip install "jax[cuda12]=={jax.__version__}"\n'
        "In an environment that uv made, run in the clone: uv sync --extra cuda12\n"
        "To use the CPU, pass --device cpu."
    )


def describe_hardware(devices: Sequence[Any]) -> str:
    """Return a description that is equal for machines whose timings are comparable."""
    if devices[0].platform != "cpu":
        return f"{len(devices)} × {devices[0].device_kind}"
    if sys.platform != "linux":
        return f"{os.cpu_count()} cores of {platform.processor()}"
    details = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", details, re.MULTILINE))
    name = fields.pop("model name", platform.machine())
    generation = f" ({', '.join(map(' '.join, fields.items()))})" if fields else ""
    return f"{len(os.sched_getaffinity(0))} of the cores of {name}{generation}"


def get_default_precision(device: Any) -> Precision:
    if device.platform == "gpu":
        capability = str(getattr(device, "compute_capability", ""))
        major = int(capability.partition(".")[0]) if capability[:1].isdigit() else 0
        return "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
    return "bfloat16" if device.platform == "tpu" else "float32"


def jit_for_device(device: Any, function: Callable[..., Any], **options: Any) -> Any:
    """Apply `jax.jit` with the compiler options for `device`, unless optimizations are off."""
    is_optimized = not jax.config.values["jax_disable_most_optimizations"]
    settings = _CPU_OPTIONS if device.platform == "cpu" and is_optimized else None
    return jax.jit(function, compiler_options=settings, **options)


def keep_freed_memory() -> None:
    """Configure glibc to keep and reuse the memory that this process frees.

    XLA's CPU back end allocates a step's scratch space anew for each call. By default glibc maps
    a block that large afresh, and faulting its pages in takes a third of a training step.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        trim_threshold = -1
        mmap_max = -4
        mallopt(trim_threshold, -1)
        mallopt(mmap_max, 0)


@contextlib.contextmanager
def report_out_of_memory(remedy: str) -> Iterator[None]:
    """Convert an out-of-memory error, on a device or the host, to a message with `remedy`."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError, ValueError) as error:
        markers = ("RESOURCE_EXHAUSTED", "Out of memory")
        has_marker = any(marker in str(error) for marker in markers)
        if not isinstance(error, MemoryError) and not has_marker:
            raise
        detail = str(error).partition("\n")[0][:200]
        raise JaxdetError(f"out of memory: {detail}\n{remedy}") from None


def _use_compilation_cache() -> None:
    """Enable JAX's compilation cache, unless the user has configured one."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory("xla")))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
