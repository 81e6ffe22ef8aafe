from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

from jaxdet import JaxdetError
from jaxdet.runtime import devices as device_runtime


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(device_runtime, "_NVIDIA_NODES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices = jax.devices()
    jax.config.update("jax_platforms", None)
    yield devices
    jax.config.update("jax_platforms", "cpu")


def test_an_idle_gpu_stops_training_unless_it_was_hidden(unusable_gpu, monkeypatch):
    with pytest.raises(JaxdetError, match=r'(?s)pip install "jax\[cuda12\].*--device cpu'):
        device_runtime.refuse_idle_gpu(unusable_gpu)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    device_runtime.refuse_idle_gpu(unusable_gpu)


@pytest.mark.parametrize(
    ("capability", "precision"),
    [("6.0", "float32"), ("7.5", "float16"), ("8.0", "bfloat16"), ("12.0", "bfloat16")],
)
def test_precision_follows_the_gpu(capability, precision):
    gpu = SimpleNamespace(platform="gpu", compute_capability=capability)
    assert device_runtime.get_default_precision(gpu) == precision


def test_the_out_of_memory_error_names_the_settings_to_lower():
    with (
        pytest.raises(JaxdetError, match="Lower it"),
        device_runtime.report_out_of_memory("Lower it."),
    ):
        jnp.zeros((2**25, 2**25)).block_until_ready()
