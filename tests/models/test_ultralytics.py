import os
import pickle
import struct
import zipfile

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdet import JaxdetError
from jaxdet.models.variable_trees import fold_batch_norm
from jaxdet.models.weights.file import read_model
from jaxdet.models.weights.pickle_parser import parse_pickle
from jaxdet.runtime.implementations import select_implementations


@pytest.mark.parametrize(
    ("name", "platform"),
    [
        ("yolo11n-ppe", "gpu"),
        ("yolo11n-pose", "cpu"),
        ("yolov8n-untrained", "cpu"),
        ("yolov5nu-untrained", "cpu"),
        ("yolo26n-untrained", "cpu"),
    ],
)
def test_outputs_equal_ultralytics(shared, name, platform):
    reference = np.load(shared / "reference/outputs.npz")
    model = read_model(shared / "reference" / f"{name}.pt")
    variables = fold_batch_norm(model.variables) if platform == "cpu" else model.variables
    with select_implementations(platform):
        actual = jax.jit(lambda v, x: model.spec.module.apply(v, x).decode())(
            variables, reference["images"]
        )
    pixels = [True] * 4 + [False] * len(model.names) + [True, True, False] * model.keypoints
    errors = abs(actual - reference[name]).max(axis=(0, 1))
    assert (errors < np.where(pixels, 0.05, 1e-3)).all()
    assert name.startswith(model.architecture)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"\nSPPF\n", b"\nSPPX\n", "it has a SPPX module"),
        (b"\nC2f\n", b"\nC3\n", "it has 23 layers"),
        (struct.pack(">d", 1e-3), struct.pack(">d", 1e-5), "eps is 1e-05"),
    ],
)
def test_another_network_is_refused_by_name(shared, tmp_path, old, new, reason):
    with (
        zipfile.ZipFile(shared / "reference/yolov8n-untrained.pt") as original,
        zipfile.ZipFile(tmp_path / "a.pt", "w") as changed,
    ):
        for name in original.namelist():
            changed.writestr(name, original.read(name).replace(old, new))
    with pytest.raises(JaxdetError, match=rf"\(yolov8n.yaml\) cannot be imported: .*{reason}"):
        read_model(tmp_path / "a.pt")


def test_a_pickle_is_never_executed(tmp_path):
    class MakesADirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps({"model": MakesADirectory()}, protocol=2))
    with pytest.raises(JaxdetError, match="not a whole Ultralytics checkpoint"):
        read_model(tmp_path / "a.pt")
    assert not (tmp_path / "executed").exists()


plain_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(plain_data, st.sampled_from([2, 4]))
def test_plain_data_parses_as_pickle_loads_it(value, protocol):
    assert parse_pickle(pickle.dumps(value, protocol)) == value


@given(plain_data, st.data())
def test_a_truncated_pickle_is_refused(value, data):
    serialized = pickle.dumps(value, 2)
    with pytest.raises(ValueError):
        parse_pickle(serialized[: data.draw(st.integers(0, len(serialized) - 1))])
