"""Weights that run in onnxruntime on a CPU, and the sparse head that they run with."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import jaxdet
from jaxdet.data.synthetic import render_scene
from jaxdet.exporting import conversion
from jaxdet.inference.onnx.backend import OnnxBackend
from jaxdet.inference.onnx.session import CPU, OnnxruntimeSession
from jaxdet.inference.onnx.sparse_head import sparsify_head
from jaxdet.models.backend import JaxBackend
from jaxdet.models.weights.file import write_model

IMAGES = np.stack([render_scene(np.random.default_rng(seed), 128)[0][:96] for seed in range(2)])


def write_weights(model, directory):
    write_model(model, path := directory / "a.safetensors")
    return path


@pytest.mark.parametrize(
    "name",
    [
        "yolo11n-pose",
        "yolov8n-mgpc",
        "yolov5nu",
        "csp-yolo",
        "yolo26n",
        "efficient-yolo",
        "mobilenetv4-yolo",
    ],
)
def test_converted_weights_agree_with_jax(create_random_model, tmp_path, name):
    path = write_weights(create_random_model(name), tmp_path)
    converted, original = (jaxdet.load(path, runtime=x).backend for x in ("auto", "jax"))
    assert isinstance(converted, OnnxBackend)
    assert isinstance(original, JaxBackend)
    scores = np.sort(original(IMAGES[:1], -1.0)[0][:, 4])
    index = np.diff(scores).argmax()  # no score is near a threshold in this gap
    for confidence in (-1.0, float(scores[index : index + 2].mean())):
        (actual,), (expected,) = (x(IMAGES[:1], confidence) for x in (converted, original))
        assert len(expected)
        np.testing.assert_allclose(actual[:, 4], expected[:, 4], atol=1e-3)
        np.testing.assert_allclose(np.delete(actual, 5, 1), np.delete(expected, 5, 1), atol=0.1)


def test_the_sparse_head_changes_only_rejected_anchors(create_random_model, tmp_path):
    weights = write_weights(create_random_model("yolo11n-pose"), tmp_path)
    graph = jaxdet.export(weights, out=tmp_path / "a.onnx", batch_size=None).file.read_bytes()
    dense, sparse = (OnnxruntimeSession(x, [CPU], 1) for x in (graph, sparsify_head(graph)))
    expected = dense(IMAGES, 0.0).swapaxes(1, 2)
    scores = expected[..., 4:6].max(axis=-1)
    for confidence in (0.0, *np.quantile(scores, [0.5, 0.9, 0.99]), 1.0):
        actual = sparse(IMAGES, confidence).swapaxes(1, 2)
        is_kept = scores > confidence
        np.testing.assert_allclose(actual[is_kept], expected[is_kept], atol=1e-3)
        np.testing.assert_allclose(actual[..., 4:6], expected[..., 4:6], atol=1e-6)
    assert np.isclose(actual[..., :4], expected[..., :4]).all(axis=-1).mean() < 0.5


def test_a_conversion_is_reused_until_the_model_changes(create_random_model, monkeypatch):
    converted = []
    for name in ("_export_graph", "_export_in_subprocess"):
        monkeypatch.setattr(conversion, name, lambda model: converted.append(model) or b"a")
    model = create_random_model("yolov8n")
    retrained = create_random_model("yolov8n")
    retrained.variables["params"]["backbone"]["stem"]["kernel"].flat[0] += 1
    renamed = replace(model, names=("c", "d"))
    for variant in (model, create_random_model("yolov8n"), retrained, renamed, model):
        assert conversion.convert_model(variant) == b"a"
    assert converted == [model, retrained, renamed]


def test_converted_weights_are_saved_as_they_were_loaded(create_random_model, tmp_path):
    path = write_weights(create_random_model("mobilenetv4-yolo"), tmp_path)
    content = path.read_bytes()
    detector = jaxdet.load(path)
    path.unlink()
    detector.save(path)
    assert len(path.read_bytes()) == len(content)


def test_threads_load_weights_at_once_and_jax_still_works(create_random_model, tmp_path):
    models = [create_random_model("mobilenetv4-yolo", names) for names in [("e",), ("f", "g")]]
    paths = [write_weights(model, tmp_path / model.names[0]) for model in models]
    with ThreadPoolExecutor(2) as executor:
        detectors = list(executor.map(jaxdet.load, paths))
    assert [detector.names for detector in detectors] == [model.names for model in models]
    (actual,), (expected,) = (
        detector.backend(IMAGES[:1], -1.0)
        for detector in (detectors[0], jaxdet.load(paths[0], runtime="jax"))
    )
    np.testing.assert_allclose(actual[:, 4], expected[:, 4], atol=1e-3)


def test_a_custom_architecture_runs_in_jax(create_random_model, tiny, tmp_path):
    path = write_weights(create_random_model(tiny), tmp_path)
    assert isinstance(jaxdet.load(path).backend, JaxBackend)
    with pytest.raises(jaxdet.JaxdetError, match="use `jaxdet export`"):
        jaxdet.load(path, runtime="onnxruntime")
