import ast
import subprocess
import sys

import numpy as np
import onnx
import pytest

import jaxdet
from jaxdet.core import bundled_assets
from jaxdet.data.synthetic import render_scene
from jaxdet.inference.onnx.openvino_session import OpenVinoSession
from jaxdet.inference.onnx.session import CPU, OnnxruntimeSession, open_session

SCENES = [render_scene(np.random.default_rng(seed), 320)[0][: 320 - 60 * seed] for seed in range(4)]


@pytest.fixture(scope="module")
def detector():
    return jaxdet.load("ppe", image_size=256, confidence=0.02, runtime="onnxruntime")


def assert_same_detections(actual, expected):
    assert len(expected)
    assert actual.labels == expected.labels
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.1)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-3)


def write_variant(path, **metadata):
    model = onnx.load(bundled_assets.ONNX)
    entries = {entry.key: entry.value for entry in model.metadata_props if entry.key != "jaxdet"}
    onnx.helper.set_model_props(model, entries | metadata)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("threads", [None, 1])
def test_openvino_agrees_with_onnxruntime(detector, monkeypatch, threads):
    monkeypatch.setattr(OpenVinoSession, "has_bfloat16", lambda self: False)
    other = jaxdet.load("ppe", image_size=256, confidence=0.02, runtime="openvino", threads=threads)
    for actual, scene in zip(other.predict_batch(SCENES, channels="rgb"), SCENES, strict=True):
        assert_same_detections(actual, detector(scene, channels="rgb"))


@pytest.mark.parametrize(("score_error", "is_used"), [(0.001, True), (0.1, False)])
def test_bfloat16_is_used_only_if_it_agrees(monkeypatch, caplog, score_error, is_used):
    compile_model = OpenVinoSession._compile_model

    class RoundedModel:
        def __init__(self, compiled):
            self.compiled = compiled
            self.create_infer_request = compiled.create_infer_request

        def __call__(self, inputs):
            return [self.compiled(inputs)[0] + score_error]

    def compile_with_error(self, shape, precision):
        compiled = compile_model(self, shape, "f32")
        return RoundedModel(compiled) if precision == "bf16" else compiled

    monkeypatch.setattr(OpenVinoSession, "has_bfloat16", lambda self: True)
    monkeypatch.setattr(OpenVinoSession, "_compile_model", compile_with_error)
    jaxdet.load("ppe", image_size=128, runtime="openvino")(SCENES[0], channels="rgb")
    assert ("Using bfloat16" in caplog.text) == is_used


def test_openvino_is_imported_without_its_telemetry():
    script = (
        "import sys, jaxdet; jaxdet.load('ppe', runtime='openvino');"
        "assert 'openvino' in sys.modules and not any('telemetry' in x for x in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_separate_decoder_gives_the_whole_graphs_output():
    graph = bundled_assets.ONNX.read_bytes()
    images = SCENES[0][None, :256]
    unsplit, split = (OnnxruntimeSession(graph, [CPU], 1, is_split) for is_split in (False, True))
    np.testing.assert_allclose(split(images, 0), unsplit(images, 0), atol=1e-3)


def test_a_failing_provider_prints_nothing_on_standard_output(capsys):
    with pytest.warns(UserWarning, match="not in available provider"):
        open_session(bundled_assets.READER.read_bytes(), ["NoSuchExecutionProvider", CPU])
    assert capsys.readouterr().out == ""


def test_a_batch_of_bgr_frames_equals_single_calls(detector):
    results = detector.predict_batch([scene[..., ::-1] for scene in SCENES], channels="bgr")
    for actual, scene in zip(results, SCENES, strict=True):
        assert_same_detections(actual, detector(scene, channels="rgb"))
    assert detector.predict_batch([]) == []
    with pytest.raises(jaxdet.JaxdetError, match="sequence of images"):
        detector.predict_batch(SCENES[0], channels="rgb")


def test_class_filter_and_iou(detector):
    all_detections = detector(SCENES[0], channels="rgb")
    options = {"image_size": 256, "confidence": 0.02}
    people = jaxdet.load("ppe", classes="Person", **options)(SCENES[0], channels="rgb")
    assert_same_detections(people, all_detections[all_detections.labels == "person"])
    assert len(all_detections[all_detections.labels != "person"]) == len(all_detections) - len(
        people
    )
    assert len(jaxdet.load("ppe", iou=1.0, **options)(SCENES[0], channels="rgb")) > len(
        all_detections
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["hat"]}, "classes must be among"),
        ({"classes": []}, "classes must be among"),
        ({"iou": 70}, "iou must be from 0 to 1"),
        ({"threads": 0}, "threads must be from 1"),
        ({"runtime": "tensorrt"}, "runtime must be one of"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(jaxdet.JaxdetError, match=message):
        jaxdet.load("ppe", **options)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"head": "RTDETRDecoder"}, "it is RT-DETR"),
        ({"description": "Ultralytics rt-detr-l model"}, "it is RT-DETR"),
        ({"task": "segment"}, "its task is segment"),
        ({"names": "{0: 'a'}"}, "expected one output of size 5"),
    ],
)
def test_other_tools_files_are_refused_by_name(tmp_path, metadata, message):
    with pytest.raises(jaxdet.JaxdetError, match=message):
        jaxdet.load(write_variant(tmp_path / "a.onnx", **metadata))


def test_jax_does_not_run_an_onnx_file():
    with pytest.raises(jaxdet.JaxdetError, match="runs weights, and not ONNX"):
        jaxdet.load(bundled_assets.ONNX, runtime="jax")


def test_a_dynamic_file_runs_at_the_size_in_its_metadata(tmp_path):
    path = write_variant(tmp_path / "a.onnx", imgsz="[224, 224]")
    assert jaxdet.load(path).image_size == 224
    metadata = {entry.key: entry.value for entry in onnx.load(bundled_assets.ONNX).metadata_props}
    assert jaxdet.load("ppe").image_size == ast.literal_eval(metadata["imgsz"])[0]
