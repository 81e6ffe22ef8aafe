"""Trees of many small arrays, stored as a few flat buffers.

Dispatch, transfer and compilation all cost time for each array, and YOLO11n has over 400.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

type BufferSelector = Callable[[tuple[Any, ...], Any], str]
"""Maps a leaf's key path and value to the name of the buffer that stores it."""


class Segment(NamedTuple):
    """The location of one leaf in a buffer."""

    buffer_name: str
    offset: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Layout:
    """A tree's structure, and a segment for each leaf in flattening order."""

    structure: Any
    segments: tuple[Segment, ...]

    def pack(self, tree: Any) -> "PackedTree":
        """Concatenate the leaves of `tree`, which has this layout's structure and shapes."""
        members = defaultdict(list)
        for segment, leaf in zip(self.segments, self.structure.flatten_up_to(tree), strict=True):
            members[segment.buffer_name].append(leaf)
        return PackedTree({name: _concatenate(leaves) for name, leaves in members.items()}, self)

    def find_subtree(self, key: str, buffer_name: str) -> range:
        """Return the indices that the top-level entry `key` occupies in the named buffer."""
        indices = self.structure.unflatten(range(len(self.segments))).get(key)
        members = [self.segments[index] for index in jax.tree.leaves(indices)]
        members = [segment for segment in members if segment.buffer_name == buffer_name]
        if not members:
            return range(0)
        return range(members[0].offset, members[-1].offset + members[-1].size)


@flax.struct.dataclass
class PackedTree:
    """A pytree whose leaves are the buffers, so elementwise tree functions apply unchanged.

    A buffer that `optax.masked` has replaced with `MaskedNode` unpacks to one for each leaf.
    """

    buffers: dict[str, Any]
    layout: Layout = flax.struct.field(pytree_node=False)

    def unpack(self) -> Any:
        """Return the original tree. NumPy buffers give views."""
        segments = self.layout.segments
        leaves = {
            name: iter(_split(buffer, [s for s in segments if s.buffer_name == name]))
            for name, buffer in self.buffers.items()
        }
        return self.layout.structure.unflatten(next(leaves[s.buffer_name]) for s in segments)


def pack_tree(tree: Any, select_buffer: BufferSelector | None = None) -> PackedTree:
    """Pack `tree` into the buffers that `select_buffer` names; by default, one for each dtype."""
    leaves, structure = jax.tree.flatten_with_path(tree)
    buffer_sizes = Counter[str]()
    segments = []
    for path, leaf in leaves:
        name = select_buffer(path, leaf) if select_buffer else str(leaf.dtype)
        segments.append(Segment(name, buffer_sizes[name], tuple(leaf.shape)))
        buffer_sizes[name] += leaf.size
    return Layout(structure, tuple(segments)).pack(tree)


def unpack_all(tree: Any) -> Any:
    """Replace each `PackedTree` in `tree` with its unpacked form."""
    return jax.tree.map(
        lambda node: node.unpack() if _is_packed(node) else node, tree, is_leaf=_is_packed
    )


def pack_like(template: Any, tree: Any) -> Any:
    """Invert `unpack_all`: pack the subtrees of `tree` at which `template` has a `PackedTree`."""
    return jax.tree.map(
        lambda node, subtree: node.layout.pack(subtree) if _is_packed(node) else subtree,
        template,
        tree,
        is_leaf=_is_packed,
    )


def _is_packed(node: Any) -> bool:
    return isinstance(node, PackedTree)


def _concatenate(leaves: list[Any]) -> Any:
    if isinstance(leaves[0], optax.MaskedNode):
        return leaves[0]
    xp = jnp if any(isinstance(leaf, jax.Array) for leaf in leaves) else np
    return xp.concatenate([leaf.reshape(-1) for leaf in leaves])


def _split(buffer: Any, segments: list[Segment]) -> list[Any]:
    if isinstance(buffer, optax.MaskedNode):
        return [buffer] * len(segments)
    parts: Sequence[Any]
    if isinstance(buffer, np.ndarray):
        parts = np.split(buffer, [segment.offset for segment in segments[1:]])
    else:
        parts = lax.split(buffer, [segment.size for segment in segments])
    return [part.reshape(segment.shape) for part, segment in zip(parts, segments, strict=True)]
