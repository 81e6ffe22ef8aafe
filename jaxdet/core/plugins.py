"""Loading a user's own model, loss or optimizer: `module:function`, or `file.py:function`."""

import contextlib
import functools
import importlib.util
import inspect
import json
import pkgutil
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxdet.core.errors import JaxdetError
from jaxdet.io.files import read_text


def get_reference(factory: Any) -> Any:
    """Return `module:function` for a function, which is how a run records it."""
    if not callable(factory):
        return factory
    name = f"{factory.__module__}:{getattr(factory, '__qualname__', '')}"
    with contextlib.suppress(JaxdetError):
        if load_function(name) is factory:
            return name
    raise ValueError(
        "a factory must be a function defined at the top level of a module or notebook. Give an "
        "optimizer's other parameters in 'numbers' and 'arguments'"
    )


def parse_value(value: Any) -> Any:
    """Parse text from a file or the command line as a number or boolean, if it is one."""
    with contextlib.suppress(ValueError, TypeError):
        return json.loads(value.lower() if value in ("True", "False") else value)
    with contextlib.suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def validate_reference(name: str) -> str:
    load_function(name)
    return name


def resolve_reference(directory: Path, name: str) -> str:
    file = _get_file_path(name)
    function = name.rpartition(":")[2]
    return name if file is None else f"{(directory / file).absolute()}:{function}"


def load_function(name: str) -> Callable[..., Any]:
    file = _get_file_path(name)
    try:
        if file is None:
            factory = pkgutil.resolve_name(name)
        else:
            factory = getattr(
                _execute_file(file.resolve(), read_text(file)), name.rpartition(":")[2]
            )
    except Exception as error:  # whatever the user's code raises
        message = f"{type(error).__name__}: {error}"
        raise JaxdetError(f"cannot load '{name}': {message}") from error
    if not callable(factory):
        raise JaxdetError(f"'{name}' is not a function; write module:function or file.py:function")
    return factory


def compute_source_checksum(name: str) -> int:
    """Return the CRC-32 of the file, or else of the function's source."""
    file = _get_file_path(name)
    source = ""
    with contextlib.suppress(OSError, TypeError):  # typed at a prompt, it has no source
        source = inspect.getsource(load_function(name)) if file is None else read_text(file)
    return zlib.crc32(f"{name.rpartition(':')[2]}\n{source}".encode())


def _get_file_path(name: str) -> Path | None:
    location = name.rpartition(":")[0]
    return Path(location).expanduser() if location.endswith(".py") else None


@functools.cache
def _execute_file(file: Path, source: str) -> Any:
    """Run each version of a file once, so that its functions keep their compiled programs."""
    name = f"jaxdet_plugin_{zlib.crc32(source.encode())}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(source, file, "exec"), vars(module))
    return module
