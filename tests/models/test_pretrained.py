"""benchmarks/backbones.py compares the real weights' features with their publishers'."""

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict

from jaxdet import JaxdetError
from jaxdet.models import registry
from jaxdet.models.operations.batch_norm import fold_into_kernel
from jaxdet.models.weights.pretrained import BACKBONES, fetch_backbone, load_backbone
from jaxdet.models.yolo.network import initialize_variables

EFFICIENTNET = BACKBONES["efficient-yolo"]


@pytest.fixture(scope="module")
def variables():
    return initialize_variables(registry.create_spec("efficient-yolo", 1).module, seed=0)


def test_a_directory_gives_the_same_function_under_our_batch_norm(variables, tmp_path):
    rng = np.random.default_rng(0)
    reference = {
        EFFICIENTNET.get_tensor_name(path[2:]): rng.random(np.transpose(leaf).shape, "f4") / 100
        for path, leaf in flatten_dict(variables).items()
        if path[1] == "backbone"
    }
    safetensors.numpy.save_file(reference, tmp_path / "model.safetensors")
    loaded = load_backbone(EFFICIENTNET, tmp_path, variables)
    stem = loaded["params"]["backbone"]["stem"] | loaded["batch_stats"]["backbone"]["stem"]
    gain = reference["bn1.weight"] / np.sqrt(reference["bn1.running_var"] + 1e-5)
    expected = np.einsum("oiyx,o->yxio", reference["conv_stem.weight"], gain)
    np.testing.assert_allclose(fold_into_kernel(**stem)[0], expected, rtol=1e-5)


def test_another_networks_file_is_refused(variables, tmp_path):
    safetensors.numpy.save_file({"conv_stem.weight": np.ones((40, 3, 3, 3))}, tmp_path / "b3")
    with pytest.raises(JaxdetError, match=r"not timm/efficientnet_b0.*conv_stem\.weight"):
        load_backbone(EFFICIENTNET, tmp_path / "b3", variables)


def test_the_offline_error_names_the_file_to_download(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(JaxdetError, match=r"ra_in1k/resolve/main/model\.safetensors\n.*DIRECTORY"):
        fetch_backbone(EFFICIENTNET)
