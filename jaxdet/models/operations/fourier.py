"""The orthonormal real 2-D Fourier transform of feature maps, as real matrix products.

At these sizes that is no slower than an FFT, and it needs no complex numbers. It also fixes what
the inverse makes of a spectrum that is not Hermitian, which FFT libraries leave open.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def compute_dft(x: Float[Array, "batch h w c"]) -> Float[Array, "batch h 2 frequencies c"]:
    """Compute NumPy's `rfft2(norm="ortho")` in float32. The axis of two is real, then imaginary."""
    batch, height, width, channels = x.shape
    rows = _multiply_matrix(_create_row_matrix(width), x.astype(jnp.float32)).reshape(
        batch, 2 * height, -1
    )
    return _multiply_matrix(_create_column_matrix(height), rows).reshape(
        batch, height, 2, -1, channels
    )


def compute_inverse_dft(
    spectrum: Float[Array, "batch h 2 frequencies c"], width: int
) -> Float[Array, "batch h w c"]:
    """Compute NumPy's `irfft2(norm="ortho")` in float32, with `width` columns."""
    batch, height, _, count, channels = spectrum.shape
    rows = _multiply_matrix(
        _create_column_matrix(height).T, spectrum.astype(jnp.float32).reshape(batch, 2 * height, -1)
    )
    frequencies = np.tile(np.arange(count), 2)
    has_conjugate = (frequencies > 0) & (2 * frequencies < width)
    across = _create_row_matrix(width).T * np.where(has_conjugate, 2, 1).astype(np.float32)
    return _multiply_matrix(across, rows.reshape(batch, height, 2 * count, channels))


def _multiply_matrix(matrix: np.ndarray, x: Array) -> Array:
    return jnp.matmul(matrix, x, precision="highest")


def _create_row_matrix(length: int) -> np.ndarray:
    """Return the matrix from a real row to its spectrum's real and then imaginary parts."""
    matrix = np.fft.rfft(np.eye(length), axis=0, norm="ortho")
    return np.concatenate([matrix.real, matrix.imag], dtype=np.float32)


def _create_column_matrix(length: int) -> np.ndarray:
    """Return the DFT matrix of a complex column, with real and imaginary parts interleaved."""
    matrix = np.fft.fft(np.eye(length), norm="ortho")
    return (np.kron(matrix.real, np.eye(2)) + np.kron(matrix.imag, [[0, -1], [1, 0]])).astype("f4")
