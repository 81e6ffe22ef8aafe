from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxdet import JaxdetError
from jaxdet.models import registry
from jaxdet.models.model import Model
from jaxdet.models.weights import file as weights
from jaxdet.models.weights.file import read_model, write_model
from jaxdet.models.weights.transfer import transfer_weights
from jaxdet.models.yolo.network import initialize_variables


def create_model(architecture, names, seed):
    variables = initialize_variables(registry.create_spec(architecture, len(names)).module, seed)
    return Model(architecture, names, 320, variables, ("random",))


@pytest.fixture(scope="module")
def model():
    return create_model("yolo11n", ("no", "каска"), seed=0)


def test_a_weights_file_round_trips_the_model(model, tmp_path):
    write_model(model, tmp_path / "best.safetensors")
    read = read_model(tmp_path)
    assert vars(replace(read, variables={})) == vars(replace(model, variables={}))
    jax.tree.map(np.testing.assert_array_equal, read.variables, model.variables)


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda data: data[:-9], "not a whole"), (lambda data: data[:-4] + b"oops", "crc32 mismatch")],
)
def test_a_damaged_file_is_refused(model, tmp_path, damage, message):
    path = tmp_path / "a.safetensors"
    write_model(model, path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(JaxdetError, match=message):
        read_model(path)


def test_a_newer_format_is_refused(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(weights, "FORMAT", 99)
        write_model(model, tmp_path / "a.safetensors")
    with pytest.raises(JaxdetError, match="newer jaxdet"):
        read_model(tmp_path / "a.safetensors")


def test_class_outputs_transfer_by_name(model):
    result = transfer_weights(model, create_model("yolo11n", ("каска", "vest"), seed=1), seed=1)
    old, new = (v["params"]["head"]["class3"] for v in (model.variables, result.variables))
    np.testing.assert_array_equal(new["pointwise0"]["kernel"], old["pointwise0"]["kernel"])
    old = old["classify"]["kernel"][0, 0].T
    new = new["classify"]["kernel"][0, 0].T
    assert (new[0] == old[1]).all()
    assert not (new[1] == old).any()
    assert result.shared_classes == ["каска"]
    assert len(result.not_loaded) == 6


def test_only_matching_layers_transfer_to_another_architecture(model):
    result = transfer_weights(model, create_model("csp-yolo", model.names, seed=1), seed=1)
    assert "params/neck/out3/merge/kernel" in result.loaded
    assert "params/backbone/stem/scale" in result.not_loaded  # it fits, but its kernel does not
    assert "params/backbone/stem/kernel" in result.unused


def test_shared_layers_transfer_between_a_detector_and_its_pose_model(model):
    pose = create_model("yolo11n-pose", model.names, seed=1)
    assert pose.keypoints == 17
    assert not transfer_weights(pose, model, seed=1).not_loaded
    assert all("keypoints" in name for name in transfer_weights(model, pose, seed=1).not_loaded)
    four = replace(
        pose,
        variables=initialize_variables(registry.create_spec("yolo11n-pose", 2, 4).module, seed=2),
    )
    result = transfer_weights(pose, four, seed=1)
    assert replace(four, variables=result.variables).keypoints == 4
    assert len(result.not_loaded) == 6
