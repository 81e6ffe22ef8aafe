"""A disk cache of traced programs, serialized by `jax.export` or as ONNX.

JAX's compilation cache is keyed by the traced program, so a hit there still costs the tracing.
The key here is everything that determines the trace: jaxdet's source, the libraries' versions,
JAX's configuration, the function's static arguments and the shapes of the others.
"""

import contextlib
import dataclasses
import functools
import hashlib
import types
from collections.abc import Buffer, Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxdet.core.errors import FileError
from jaxdet.io.files import get_cache_directory, write_atomically

MAX_FILE_COUNT = 200

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")
_DIGEST_SIZE = hashlib.sha256().digest_size


class _UncacheableError(Exception):
    """The trace depends on code whose changes the cache key would not reflect."""


def get_exported(
    dependencies: Any, export: Callable[[], jax.export.Exported]
) -> jax.export.Exported | None:
    """Return the result of `export`, under the conditions of `get_serialized`."""
    directory = get_cache_directory("programs")
    content = get_serialized(dependencies, lambda: export().serialize(), directory, MAX_FILE_COUNT)
    # A new trace is deserialized too, so that both give JAX's compilation cache the same key.
    return None if content is None else jax.export.deserialize(bytearray(content))


def get_serialized(
    dependencies: Any, serialize: Callable[[], Buffer], directory: Path, max_file_count: int
) -> bytes | None:
    """Return the result of `serialize`, which `dependencies` determine, through the cache.

    Returns None, without calling `serialize`, if `dependencies` include a user's own code.
    """
    try:
        path = directory / compute_cache_key(dependencies)
    except _UncacheableError:
        return None
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        digest = stored[:_DIGEST_SIZE]
        content = stored[_DIGEST_SIZE:]
        if hashlib.sha256(content).digest() == digest:
            path.touch()
            return content
    content = bytes(serialize())
    with contextlib.suppress(FileError, OSError):  # a read-only or full cache only costs time
        write_atomically(path, hashlib.sha256(content).digest() + content, durable=False)
        for stale in sorted(directory.iterdir(), key=_get_mtime)[:-max_file_count]:
            stale.unlink()
    return content


def compute_cache_key(dependencies: Any) -> str:
    options = {name: value for name, value in jax.config.values.items() if "cache" not in name}
    description = (_hash_code(), options, _describe_value(dependencies))
    return hashlib.sha256(repr(description).encode()).hexdigest()


def _get_mtime(path: Path) -> float:
    return path.stat().st_mtime


@functools.cache
def _hash_code() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    if max(map(_get_mtime, paths)) > psutil.Process().create_time():
        raise _UncacheableError  # the imported modules may differ from these files
    digest = hashlib.sha256(repr([metadata.version(name) for name in _LIBRARIES]).encode())
    for path in paths:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _describe_value(value: Any) -> Any:
    """Return a structure whose `repr` identifies `value` across processes."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case tuple() | list():
            return [_describe_value(item) for item in value]
        case dict():
            return _describe_value(sorted(value.items()))
        case functools.partial():
            return _describe_value((value.func, value.args, value.keywords))
        case jax.ShapeDtypeStruct():
            return value.shape, str(value.dtype), _describe_value(value.sharding)
        case jax.sharding.NamedSharding():
            return str(value.spec), dict(value.mesh.shape), value.mesh.devices.flat[0].device_kind
        case jax.tree_util.PyTreeDef():
            node_type, node_data = value.node_data() or (object, None)
            return node_type.__qualname__, _describe_value((node_data, value.children()))
        case type() | types.FunctionType():
            in_package = value.__module__.startswith("jaxdet.")
            if in_package and "<" not in value.__qualname__:  # neither a closure nor a lambda
                return value.__module__, value.__qualname__
        case _ if dataclasses.is_dataclass(value):
            names = [field.name for field in dataclasses.fields(value) if field.name != "parent"]
            return _describe_value([type(value), *(getattr(value, name) for name in names)])
    raise _UncacheableError
