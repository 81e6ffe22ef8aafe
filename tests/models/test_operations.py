import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdet.models.operations import convolution
from jaxdet.models.operations.batch_norm import normalize_batch
from jaxdet.models.operations.convolution import dense, winograd
from jaxdet.models.operations.primitives import compute_attention, convolve_sum, max_pool
from jaxdet.runtime.implementations import select_implementations

pytestmark = pytest.mark.usefixtures("optimized_compilation")


def assert_same_to_second_order(actual, reference, *shapes):
    """Values, gradients and a Hessian-vector product."""
    rng = np.random.default_rng(0)
    point, direction = (tuple(rng.normal(size=s).astype("f4") for s in shapes) for _ in range(2))

    def compute_derivatives(function):
        gradient = jax.grad(lambda inputs: jnp.sin(function(*inputs)).sum())
        return jax.jit(lambda x: (function(*x), jax.jvp(gradient, (x,), (direction,))))(point)

    results = (jax.tree.leaves(compute_derivatives(function)) for function in (actual, reference))
    for value, expected in zip(*results, strict=True):
        np.testing.assert_allclose(value, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize(
    ("x", "kernel", "stride"),
    [
        ((2, 6, 8, 4), (1, 1, 4, 5), 1),
        ((2, 48, 56, 8), (1, 1, 8, 4), 1),
        ((2, 48, 56, 16), (3, 3, 16, 32), 1),
        ((1, 24, 48, 32), (3, 3, 32, 64), 1),
        ((2, 96, 112, 16), (3, 3, 16, 32), 2),
        ((2, 6, 8, 3), (3, 3, 3, 5), 2),
        ((2, 47, 57, 3), (3, 3, 3, 5), 2),
        ((2, 47, 57, 3), (6, 6, 3, 5), 2),
        ((2, 7, 9, 3), (3, 3, 3, 5), 2),
        ((2, 8, 12, 3), (6, 6, 3, 4), 2),
        ((2, 6, 8, 4), (3, 3, 1, 4), 1),
        ((2, 6, 7, 4), (5, 5, 1, 4), 2),
        ((2, 7, 6, 4), (3, 3, 1, 4), 2),
        ((2, 4, 9, 4), (11, 11, 1, 4), 1),
    ],
)
def test_cpu_convolutions_equal_xlas(x, kernel, stride):
    actual, native = (
        lambda x, k, implementation=implementation: implementation(x, k, stride) / 10
        for implementation in (convolution.convolve_on_cpu, convolution.convolve_native)
    )
    assert_same_to_second_order(actual, native, x, kernel)


@pytest.mark.parametrize("size", [(1, 1), (8, 12), (10, 5), (7, 13), (14, 9)])
def test_winograd_equals_xla_for_whole_and_partial_tiles(size):
    assert_same_to_second_order(
        lambda x, kernel: dense.convolve_winograd(x, kernel) / 10,
        lambda x, kernel: convolution.convolve_native(x, kernel, 1) / 10,
        (2, *size, 4),
        (3, 3, 4, 6),
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ((16, 40, 40, 64), "float32", True),
        ((16, 40, 40, 64), "bfloat16", False),  # its transforms would amplify rounding error
        ((16, 80, 80, 8), "float32", False),
        ((1, 10, 10, 256), "float32", False),
    ],
)
def test_winograd_is_selected_for_large_float32_convolutions(shape, dtype, expected):
    kernel = jax.ShapeDtypeStruct((3, 3, shape[-1], shape[-1]), dtype)
    assert winograd.is_faster(jax.ShapeDtypeStruct(shape, dtype), kernel) == expected


@pytest.mark.parametrize("activation", [None, "silu", "relu"])
def test_batch_norm_equals_automatic_differentiation(activation):
    def normalize_reference(x, scale, bias):
        y = jax.nn.standardize(x, (0, 1, 2), epsilon=1e-3) * scale[None, None, None]
        y += bias[None, None, None]
        return getattr(jax.nn, activation)(y) if activation else y

    def normalize_custom(*inputs):
        return normalize_batch(*inputs, activation)[0]

    assert_same_to_second_order(normalize_custom, normalize_reference, (3, 4, 5, 6), (6,), (6,))


def test_batch_norm_reports_the_unbiased_variance():
    x = np.random.default_rng(0).normal(2, 3, (2, 3, 3, 4)).astype("f4")
    _, mean, variance = normalize_batch(jnp.array(x), jnp.ones(4), jnp.zeros(4), "silu")
    np.testing.assert_allclose(mean, x.mean((0, 1, 2)), rtol=1e-5)
    np.testing.assert_allclose(variance, x.var((0, 1, 2), ddof=1), rtol=1e-4)


def on_cpu(function):
    def run_on_cpu(*inputs):
        with select_implementations("cpu"):
            return function(*inputs)

    return run_on_cpu


@pytest.mark.parametrize(("size", "stride"), [(5, 1), (3, 2)])
def test_the_cpus_max_pool_equals_the_native_one(size, stride):
    def pool_features(x):
        return max_pool(x, size, stride)

    assert_same_to_second_order(on_cpu(pool_features), pool_features, (2, 7, 5, 3))


def test_adding_kernels_equals_adding_their_results():
    def compute_total(x, *kernels):
        return convolve_sum(x, kernels) / 10

    assert_same_to_second_order(
        on_cpu(compute_total), compute_total, (1, 6, 8, 2), (3, 3, 1, 2), (7, 7, 1, 2)
    )


def test_cpu_attention_equals_jaxs():
    shape = (2, 9, 3, 8)
    reference = jax.nn.dot_product_attention
    assert_same_to_second_order(on_cpu(compute_attention), reference, shape, shape, shape)
