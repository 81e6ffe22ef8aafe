"""A run's state on disk, in Orbax's format. The last two checkpoints are kept."""

import contextlib
import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError

MAX_TO_KEEP = 2

_METRICS_PREFIX = "state/totals/"


def has_checkpoint(directory: Path) -> bool:
    """Return whether there is a complete checkpoint. Orbax names one after its step only then."""
    return any(path.name.isdigit() for path in directory.glob("*"))


class Checkpoints:
    """Saves a tree of arrays and some JSON, all or nothing.

    Orbax spends milliseconds on each array, and a run has over a thousand. They are therefore
    joined into one vector for each dtype, beside a table of their names and shapes.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        options = ocp.CheckpointManagerOptions(
            max_to_keep=MAX_TO_KEEP,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            create=False,
            multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
        )
        directory.mkdir(exist_ok=True)
        self._manager = ocp.CheckpointManager(directory.resolve(), options=options)

    def save(self, step: int, tree: Any, record: dict[str, Any]) -> None:
        layout = []
        parts = defaultdict(list)
        for name, leaf in _flatten_with_names(tree).items():
            layout.append((name, leaf.dtype.name, leaf.shape))
            parts[leaf.dtype.name].append(leaf.ravel())
        vectors = {dtype: np.concatenate(leaves) for dtype, leaves in parts.items()}
        items = ocp.args.Composite(
            vectors=ocp.args.StandardSave(vectors),
            record=ocp.args.JsonSave(record | {"layout": layout}),
        )
        try:
            with _silence_orbax():
                self._manager.save(step, args=items)
        except (OSError, ValueError) as error:
            message = getattr(error, "strerror", None) or str(error).partition(" [")[0][-300:]
            raise FileError(
                self._directory,
                f"cannot be written: {message}\nEarlier checkpoints are intact. "
                "Free some space, then run the same command to resume.",
            ) from None

    def restore(self, template: Any) -> tuple[Any, dict[str, Any]] | None:
        """Return the newest readable checkpoint, in the structure of `template`, or None."""
        damaged = []
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                restored = self._read_step(step, template)
            except (OSError, ValueError, KeyError, ExceptionGroup) as error:
                logger.warning(f"The checkpoint of step {step} is damaged: {str(error)[:200]}")
                damaged.append(step)
            else:
                for damaged_step in damaged:  # Orbax would not save a step that it believes it has
                    self._manager.delete(damaged_step)
                return restored
        if damaged:
            message = "no checkpoint can be read; start a new run from this one with --weights"
            raise FileError(self._directory, message)
        return None

    def close(self) -> None:
        self._manager.close()

    def _read_step(self, step: int, template: Any) -> tuple[Any, dict[str, Any]]:
        restore_arguments = ocp.args.Composite(record=ocp.args.JsonRestore())
        record = self._manager.restore(step, args=restore_arguments)["record"]
        spans = {}
        ends = defaultdict[str, int](int)
        for name, dtype, shape in record.pop("layout"):
            spans[name] = dtype, slice(ends[dtype], ends[dtype] + math.prod(shape)), shape
            ends[dtype] += math.prod(shape)
        empty = {dtype: np.empty(size, dtype) for dtype, size in ends.items()}
        restore_arguments = ocp.args.Composite(vectors=ocp.args.StandardRestore(empty))
        vectors = self._manager.restore(step, args=restore_arguments)["vectors"]

        def read_leaf(name: str, initial: np.ndarray) -> np.ndarray:
            if name not in spans and name.startswith(_METRICS_PREFIX):
                return initial  # a metric that the writing version did not have
            dtype, span, shape = spans[name]
            return vectors[dtype][span].reshape(shape).copy()

        leaves = [read_leaf(name, leaf) for name, leaf in _flatten_with_names(template).items()]
        return jax.tree.unflatten(jax.tree.structure(template), leaves), record


@contextlib.contextmanager
def _silence_orbax() -> Iterator[None]:
    """Suppress the traceback that Orbax logs for a failed save before it raises the same error."""
    logger = logging.getLogger("absl")
    disabled = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = disabled


def _flatten_with_names(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
