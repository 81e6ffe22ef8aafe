import numpy as np

from jaxdet.data.synthetic import render_scene
from jaxdet.monitoring.analysis.health import restore_image

SCENE = render_scene(np.random.default_rng(0), 256)[0]


def test_a_clean_image_is_unchanged():
    assert restore_image(SCENE) is SCENE


def test_enhancement_restores_a_dark_and_noisy_image():
    noise = np.random.default_rng(0).normal(0, 6, SCENE.shape)
    dark = (SCENE / 4 + noise).clip(0, 255).astype(np.uint8)
    restored = restore_image(dark).astype(float)
    assert 0.9 < restored.mean() / SCENE.mean() < 1.3
    errors = (x * SCENE.mean() / x.mean() - SCENE for x in (restored, dark))
    assert next(errors).std() < 0.6 * next(errors).std()
