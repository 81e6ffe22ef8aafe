"""The papers' parts, against slow and obvious NumPy."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy

from jaxdet.models.operations import fourier
from jaxdet.models.parts.aligned_head import AlignedLevel, DeformableConv
from jaxdet.models.parts.attention import TSSA
from jaxdet.models.parts.frequency import SpatialFrequency
from jaxdet.models.parts.heads import gather_levels
from jaxdet.models.parts.layers import GroupNorm
from jaxdet.models.parts.multiscale import ADown
from jaxdet.models.yolo.heatmaps import compute_class_activation
from jaxdet.models.yolo.network import Network
from jaxdet.runtime.implementations import select_implementations


def sample_noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def initialize_block(module, *inputs):
    variables = {}
    key = jax.random.key(0)
    jax.eval_shape(lambda *inputs: variables.update(module.init(key, *inputs)), *inputs)
    return variables


def apply_block(module, *inputs):
    """The first image's output, and the parameters, shaken so that none is 0 or 1."""
    variables = initialize_block(module, *inputs)
    params = jax.tree.map(lambda leaf: leaf + sample_noise(*leaf.shape) / 9, variables["params"])
    return jax.jit(module.apply)(variables | {"params": params}, *inputs)[0], params


def apply_conv(x, params, stride=1):
    """A Conv whose BatchNorm has its starting statistics."""
    size = len(params["kernel"])
    padded = np.pad(x, [(size // 2, size // 2)] * 2 + [(0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(0, 1))
    y = np.einsum("hwiyx,yxio->hwo", windows[::stride, ::stride], params["kernel"])
    y = y / np.sqrt(1.001) * params["scale"] + params["bias"]
    return y * scipy.special.expit(y)


def test_deformable_convolution():
    x = sample_noise(2, 5, 6, 3)
    offsets = 2 * sample_noise(2, 5, 6, 18)
    masks = abs(sample_noise(2, 5, 6, 9))
    actual, params = apply_block(DeformableConv(), x, offsets, masks)
    expected = np.zeros(actual.shape)
    for row, column, tap, channel in np.ndindex(5, 6, 9, 3):
        dy, dx = offsets[0, row, column, 2 * tap : 2 * tap + 2]
        location = [[row + tap // 3 - 1 + dy], [column + tap % 3 - 1 + dx]]
        value = scipy.ndimage.map_coordinates(
            x[0, ..., channel], location, order=1, mode="grid-constant"
        )
        weights = params["kernel"][tap // 3, tap % 3, channel]
        expected[row, column] += masks[0, row, column, tap] * value * weights
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("sides", [(6, 8), (5, 3), (1, 1)])
def test_sfeaf_and_its_fourier_branch(sides):
    x = sample_noise(2, *sides, 4)
    actual, params = apply_block(SpatialFrequency(4), x)
    scharr = np.array([[3, 0, -3], [10, 0, -10], [3, 0, -3]])
    gx, gy = (
        scipy.ndimage.correlate(x[0], k[..., None], mode="constant") for k in (scharr, scharr.T)
    )
    spatial = apply_conv(apply_conv((gx + gy) / 2, params["edges"]) + x[0], params["spatial"])
    spectrum = np.fft.rfft2(x[0].astype(float), axes=(0, 1), norm="ortho")
    spectrum = apply_conv(np.ascontiguousarray(spectrum).view(float), params["spectrum"])
    spectrum = spectrum[..., ::2] + 1j * spectrum[..., 1::2]
    restored = apply_conv(
        np.fft.irfft2(spectrum, sides, axes=(0, 1), norm="ortho"), params["restore"]
    )
    np.testing.assert_allclose(actual, apply_conv(spatial + restored, params["merge"]), atol=1e-4)
    np.testing.assert_allclose(
        fourier.compute_inverse_dft(fourier.compute_dft(jnp.array(x)), sides[1]), x, atol=1e-5
    )


def test_tssa():
    x = sample_noise(2, 3, 4, 128)
    actual, params = apply_block(TSSA(128), x)
    heads = np.split(x[0].reshape(12, 128) @ params["tokens"]["kernel"][0, 0], 2, axis=1)
    energies = [((w / np.linalg.norm(w, axis=0)) ** 2).sum(axis=1) for w in heads]
    fractions = scipy.special.softmax(params["temperature"][:, None] * energies, axis=0)
    y = [-p[:, None] * w / (1 + p @ w**2 / p.sum()) for p, w in zip(fractions, heads, strict=True)]
    expected = np.hstack(y) @ params["project"]["kernel"][0, 0] + params["project"]["bias"]
    np.testing.assert_allclose(actual.reshape(12, 128), expected, atol=1e-4)


def test_adown():
    x = sample_noise(2, 6, 8, 4)
    actual, params = apply_block(ADown(6), x)
    mean = np.lib.stride_tricks.sliding_window_view(x[0], (2, 2), axis=(0, 1)).mean(axis=(3, 4))
    pooled = scipy.ndimage.maximum_filter(mean[..., 2:], (3, 3, 1), mode="nearest")[::2, ::2]
    halves = (
        apply_conv(mean[..., :2], params["convolved"], stride=2),
        apply_conv(pooled, params["pooled"]),
    )
    np.testing.assert_allclose(actual, np.dstack(halves), atol=1e-5)


def test_group_norm_equals_flaxs():
    x = 3 + sample_noise(2, 3, 4, 32)
    actual, params = apply_block(GroupNorm(), x)
    expected = nn.GroupNorm(16, epsilon=1e-5).apply({"params": params}, x)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("module", [AlignedLevel(2), SpatialFrequency(64), TSSA(64)], ids=type)
def test_gradients_and_hessian_products_are_finite_even_on_a_blank_image(module):
    x = jnp.concatenate([sample_noise(1, 2, 3, 64), np.zeros((1, 2, 3, 64), "f4")])
    variables = initialize_block(module, x)

    def compute_loss(params):
        with select_implementations("cpu"):
            y, _ = module.apply(variables | {"params": params}, x, mutable="batch_stats")
        return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(y))

    probe = jax.tree.map(lambda leaf: sample_noise(*leaf.shape), variables["params"])
    derivatives = jax.jit(lambda p: jax.jvp(jax.grad(compute_loss), (p,), (probe,)))(
        variables["params"]
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(derivatives))
    assert all(leaf.any() for leaf in jax.tree.leaves(derivatives[0]) if leaf.ndim == 4)


class Colours(nn.Module):
    def __call__(self, x):
        return [nn.avg_pool(x, (stride, stride), (stride, stride)) for stride in (8, 16, 32)]


class SeesRed(nn.Module):
    def __call__(self, pyramid):
        boxes = [jnp.zeros((*x.shape[:3], 4)) for x in pyramid]
        return gather_levels(boxes, [10 * x[..., :1] - 7 for x in pyramid])


def test_a_heatmap_peaks_at_the_detected_object():
    images = np.zeros((2, 64, 64, 3), np.uint8)
    images[0, 16:24, 40:48, 0] = images[:, 40:56, 8:24, 2] = 255  # a red thing, and a blue one
    network = Network(Colours(), nn.Sequential([tuple]), SeesRed())
    heat = np.array(compute_class_activation(network, {}, images / 255, 0.25))
    assert heat[0, 2, 5] == 1
    assert np.sum(heat[0] > 0) == 1
    assert not heat[1].any()
