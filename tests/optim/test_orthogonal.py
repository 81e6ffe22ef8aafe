import jax
import numpy as np

from jaxdet.optim import orthogonalize


def orthogonalize_by_svd(kernel):
    matrix = kernel.reshape(-1, kernel.shape[-1]).astype(np.float64)
    u, s, vt = np.linalg.svd(matrix / (np.linalg.norm(matrix) + 1e-30), full_matrices=False)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return (u * s @ vt).reshape(kernel.shape) * 0.2 * max(matrix.shape) ** 0.5


def test_orthogonalize_applies_muons_polynomial_to_each_singular_value():
    rng = np.random.default_rng(0)
    shapes = (3, 3, 8, 16), (1, 1, 16, 40), (1, 1, 16, 16), (5, 3)
    kernels = [rng.normal(size=shape) * 10.0**power for power, shape in enumerate(shapes, -3)]
    kernels += [np.outer(rng.normal(size=200), rng.normal(size=64)), np.zeros((4, 4))]
    kernels = [kernel.astype(np.float32) for kernel in kernels]
    steps, _ = jax.jit(orthogonalize().update)(kernels, None)
    for kernel, step in zip(kernels, steps, strict=True):
        np.testing.assert_allclose(step, orthogonalize_by_svd(kernel), atol=2e-3)


def test_bfloat16_with_padding_approximates_the_polynomial():
    rng = np.random.default_rng(0)
    shapes = (3, 3, 8, 16), (1, 1, 16, 40), (1, 1, 64, 16)
    kernels = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    steps, _ = jax.jit(orthogonalize("bfloat16").update)(kernels, None)
    for kernel, step in zip(kernels, steps, strict=True):
        expected = orthogonalize_by_svd(kernel)
        assert step.dtype == np.float32
        assert np.linalg.norm(step - expected) < 0.1 * np.linalg.norm(expected)
