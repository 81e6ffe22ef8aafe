import cv2
import jax
import numpy as np
import pytest
from scipy.fft import dctn

from jaxdet.data.synthetic import render_scene
from jaxdet.training.data.degradation import Degradation, degrade_images

IMAGE = render_scene(np.random.default_rng(0), 96)[0][:64, :64]


def degrade_image(image=IMAGE, seed=1, **strengths):
    parameters = {name: np.float32([value]) for name, value in strengths.items()}
    degradation = Degradation(np.uint32([seed]), **parameters)
    return np.asarray(jax.jit(degrade_images)(image[None], degradation))[0]


def test_zero_strengths_leave_an_image_unchanged():
    np.testing.assert_array_equal(degrade_image(**dict.fromkeys(Degradation._fields[1:], 0)), IMAGE)


def test_greyscale_equals_opencv():
    expected = cv2.cvtColor(IMAGE, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, axis=-1)
    np.testing.assert_allclose(degrade_image(greyscale=1).astype(int), expected, atol=1)


def test_blur_equals_opencv():
    expected = cv2.GaussianBlur(IMAGE, (5, 5), 1.2, borderType=cv2.BORDER_REPLICATE)
    np.testing.assert_allclose(degrade_image(blur=1.2).astype(int), expected, atol=1)


def test_compression_quantizes_cosine_coefficients():
    block = np.random.default_rng(0).integers(90, 160, (8, 8, 1), np.uint8).repeat(3, axis=-1)
    steps = 20 * (1 + np.add.outer(np.arange(8), np.arange(8)) / 2)
    expected = np.round(dctn(block[..., 0] * 1.0, norm="ortho") / steps) * steps
    actual = dctn(degrade_image(block, compression=20)[..., 0] * 1.0, norm="ortho")
    np.testing.assert_allclose(actual, expected, atol=2)


def test_darkness_adds_noise_that_depends_on_the_seed():
    grey = np.full_like(IMAGE, 200)
    first, second = (degrade_image(grey, seed, darkness=0.75) for seed in (1, 100))
    assert first.mean() == pytest.approx(50, abs=1)
    assert 4 < first.std() < 8
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.1
    assert abs(np.corrcoef(first[..., 0].ravel(), first[..., 1].ravel())[0, 1]) < 0.1


def test_rain_covers_its_fraction_of_the_pixels():
    is_streak = degrade_image(np.zeros((256, 256, 3), np.uint8), rain=0.1)[..., 0] > 0
    assert is_streak.mean() == pytest.approx(0.1, abs=0.02)
    assert (is_streak[1:] & is_streak[:-1]).sum() > 3 * (is_streak[:, 1:] & is_streak[:, :-1]).sum()
