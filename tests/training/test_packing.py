import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from jaxdet.training.packing import pack_like, pack_tree, unpack_all

LEAVES = arrays(st.sampled_from(["float32", "int32"]), array_shapes(min_dims=0, min_side=0))
TREES = st.recursive(LEAVES, lambda nodes: st.dictionaries(st.sampled_from("abc"), nodes))


@settings(max_examples=40)
@given(st.dictionaries(st.sampled_from("abc"), TREES))
def test_packing_round_trips_and_locates_subtrees(tree):
    packed = pack_tree(tree)
    assert len(packed.buffers) <= 2
    jax.tree.map(np.testing.assert_array_equal, packed.unpack(), tree)
    repacked = pack_like([packed], unpack_all([packed]))
    jax.tree.map(np.testing.assert_array_equal, repacked, [packed])
    for dtype, buffer in packed.buffers.items():
        leaves = [leaf for leaf in jax.tree.leaves(tree.get("b")) if leaf.dtype == dtype]
        expected = [value for leaf in leaves for value in leaf.ravel()]
        np.testing.assert_array_equal(buffer[packed.layout.find_subtree("b", dtype)], expected)
