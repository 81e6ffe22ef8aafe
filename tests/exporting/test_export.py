"""Every export compares itself with the JAX model, so one that returns has matched it."""

import ast
import functools
import subprocess
import sys
from collections import Counter

import cv2
import numpy as np
import onnx
import pytest

import jaxdet
from jaxdet.data.synthetic import write_clip
from jaxdet.exporting import graph, quantization, writing
from jaxdet.exporting.targets import TARGETS
from jaxdet.inference.onnx.session import CPU, CUDA, TENSORRT, select_providers
from jaxdet.models.weights.file import write_model

NAMES = ("person", "helmet", "vest")


@pytest.fixture
def export(create_random_model, tmp_path):
    def export(name, names=NAMES, **options):
        write_model(create_random_model(name, names), tmp_path / "a.safetensors")
        return jaxdet.export(tmp_path / "a.safetensors", out=tmp_path / "a.onnx", **options)

    return export


@pytest.mark.parametrize(
    ("name", "batch_size"),
    [
        ("yolo11n-pose", 1),
        ("yolo26n", 2),
        ("mfd-yolo", None),
        ("offshore-yolo11n", None),
        ("efficient-yolo", 1),
        ("mobilenetv4-yolo", 1),
        ("dinov2-yolo", None),
    ],
)
def test_each_kind_of_network_exports_for_every_target(export, name, batch_size):
    result = export(name, target="jetpack4", image_size=(96, 64), batch_size=batch_size)
    exported = onnx.load(result.file)
    for target in TARGETS.values():
        target.check_graph(exported)
    assert result.pixel_error < 0.1
    assert result.score_error < 1e-3
    operators = Counter(node.op_type for node in exported.graph.node)
    assert operators["Resize"] >= 2
    assert name != "yolo11n-pose" or operators["Transpose"] < 20
    detections = jaxdet.load(result, confidence=0.0)(np.zeros((50, 70), np.uint8))
    assert len(detections)
    assert (detections.keypoints is not None) == name.endswith("pose")


@pytest.mark.parametrize(
    ("name", "batch_size"),
    [("mobilenetv4-yolo", 1), ("efficient-yolo-slim", None), ("yolo11n-pose", 2)],
)
def test_a_default_export_takes_the_canvases_that_its_weights_do(
    export, tmp_path, name, batch_size
):
    exported = jaxdet.load(export(name, image_size=128, batch_size=batch_size), confidence=0.0)
    original = jaxdet.load(
        tmp_path / "a.safetensors", image_size=128, confidence=0.0, runtime="jax"
    )
    assert exported.image_size == 128
    rng = np.random.default_rng(0)
    portrait, landscape = (
        rng.integers(256, size=(*x, 3), dtype="u1") for x in [(90, 60), (50, 99)]
    )
    images = [portrait, landscape, portrait]
    results = exported.stream(
        (index, exported.preprocess_image(x)) for index, x in enumerate(images)
    )
    detections = dict(results)
    assert list(detections) == [0, 1, 2]
    ((_, letterboxed),) = exported.preprocess_image(landscape)
    assert letterboxed.canvas.shape == (96, 128, 3)
    expected = original(portrait, channels="rgb")
    for index in (0, 2):
        np.testing.assert_allclose(detections[index].scores[:5], expected.scores[:5], atol=1e-4)


@pytest.mark.parametrize("options", [{"target": "jetpack6"}, {"layout": "deepstream"}])
def test_exports_for_tensorrt_keep_one_shape(export, tiny, options):
    (images,) = onnx.load(export(tiny, image_size=96, **options).file).graph.input
    assert [dim.dim_value for dim in images.type.tensor_type.shape.dim] == [1, 3, 96, 96]


def test_the_file_scores_as_its_weights_do_and_opencv_agrees(shared, tmp_path):
    weights = shared / "reference/yolo11n-ppe.pt"
    data = shared / "data/construction-safety"
    result = jaxdet.export(weights, out=tmp_path / "a.onnx", data=data)
    scores = jaxdet.evaluate(jaxdet.load(weights, runtime="jax"), data=data)
    assert result.scores["float32"] == pytest.approx(
        {"map50": scores.map50, "map": scores.map}, abs=1e-3
    )

    rgb = cv2.resize(cv2.imread(min(data.glob("valid/images/*")), cv2.IMREAD_COLOR_RGB), (320, 320))
    network = cv2.dnn.readNetFromONNX(str(result.file))
    network.setInput(cv2.dnn.blobFromImage(rgb, 1 / 255))
    rows = network.forward("output0")[0].T
    x, y, width, height, *classes = rows[rows[:, 4:].max(axis=1).argmax()]
    best = jaxdet.load(weights, runtime="jax")(rgb, channels="rgb")[0]
    corners = np.clip([x - width / 2, y - height / 2, x + width / 2, y + height / 2], 0, 320)
    np.testing.assert_allclose(best.boxes[0], corners, atol=0.1)
    assert best.scores[0] == pytest.approx(max(classes), abs=1e-3)


def test_other_tools_can_read_the_metadata_and_jax_is_not_needed(export, tiny, scenes):
    names = ("it's", "каска", "a;b")
    file = export(tiny, names, image_size=(96, 64)).file
    metadata = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    assert ast.literal_eval(metadata["names"]) == dict(enumerate(names))
    assert (metadata["imgsz"], metadata["task"], metadata["stride"]) == ("[64, 96]", "detect", "32")
    script = "import sys, jaxdet; jaxdet.predict(*sys.argv[1:]); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, file, scenes.parent], check=True)
    with pytest.raises(jaxdet.JaxdetError, match="takes only 96x64"):
        jaxdet.load(file, image_size=64)


def test_deepstreams_layout_gives_the_same_detections(export, tiny, scenes, tmp_path):
    image = next(scenes.parent.rglob("*.jpg"))
    default_detections = jaxdet.load(export(tiny), confidence=0.0)(image)
    other = jaxdet.load(export(tiny, layout="deepstream"), confidence=0.0)(image)
    np.testing.assert_allclose(other.boxes, default_detections.boxes, atol=1e-3)
    assert other.labels == default_detections.labels
    assert (tmp_path / "labels.txt").read_text() == "person\nhelmet\nvest\n"
    with pytest.raises(jaxdet.JaxdetError, match="holds other names"):
        export(tiny, ("a", "b"), layout="deepstream")


@pytest.mark.parametrize(
    ("precision", "target", "stored"),
    [("float16", "jetpack4", "FLOAT16"), ("int8", "jetpack7", "INT8")],
)
def test_lower_precisions_are_scored_and_decode_in_float32(
    export, tiny, scenes, monkeypatch, precision, target, stored
):
    monkeypatch.setattr(writing, "MAX_LOST_FRACTION", 1)  # random weights score next to nothing
    result = export(tiny, precision=precision, target=target, data=scenes)
    exported = onnx.load(result.file).graph
    assert list(result.scores) == ["float32", precision]
    assert getattr(onnx.TensorProto, stored) in {t.data_type for t in exported.initializer}
    constants = {tensor.name for tensor in exported.initializer}  # TensorRT 8 rejects integer ones
    assert not any(
        x.op_type == "DequantizeLinear" and x.input[0] in constants for x in exported.node
    )
    kinds = {value.name: value.type.tensor_type.elem_type for value in exported.value_info}
    (softmax,) = (node for node in exported.node if node.op_type == "Softmax")
    assert kinds[softmax.input[0]] == onnx.TensorProto.FLOAT


def test_int8_is_calibrated_on_a_video_and_keeps_sensitive_layers_in_float(
    export, tiny, tmp_path, monkeypatch
):
    write_clip(video := tmp_path / "a.mp4", size=96)
    counts = []
    original = quantization.quantize_graph
    for min_agreement in (0, 2):
        agreements = iter([0.8, 0.85, 0.99])
        quantize_graph = functools.partial(
            original, measure_agreement=lambda _, iterator=agreements: next(iterator)
        )
        monkeypatch.setattr(quantization, "MIN_AGREEMENT", min_agreement)
        monkeypatch.setattr(quantization, "quantize_graph", lambda *x, f=quantize_graph: f(*x[:4]))
        nodes = onnx.load(export(tiny, precision="int8", calibration=video).file).graph.node
        counts.append(sum(node.op_type == "DequantizeLinear" for node in nodes))
    assert counts[0] > counts[1] > 0


def test_a_graph_that_fails_verification_leaves_no_file(
    export, create_random_model, tiny, tmp_path, monkeypatch
):
    other = create_random_model(tiny, NAMES)
    other.variables["params"]["head"]["classify"]["bias"] += 0.5
    monkeypatch.setattr(
        writing, "trace_graph", lambda model, *rest: graph.trace_graph(other, *rest)
    )
    with pytest.raises(jaxdet.JaxdetError, match="disagrees with the model"):
        export(tiny)
    assert not (tmp_path / "a.onnx").exists()


def test_an_operator_that_a_jetson_lacks_is_refused():
    text = (
        "<ir_version: 7, opset_import: ['' : 13]> g (int32[1] x) => (int32[1] y) { y = Mod(x, x) }"
    )
    exported = onnx.parser.parse_model(text.replace("'", '"'))
    TARGETS["onnxruntime"].check_graph(exported)
    with pytest.raises(jaxdet.JaxdetError, match="jetpack4 lacks Mod"):
        TARGETS["jetpack4"].check_graph(exported)


def test_tensorrt_comes_first_with_an_engine_cache_for_each_graph(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first, second = (
        dict(select_providers(graph, "float32", "auto", [CPU, CUDA, TENSORRT]))
        for graph in (b"a", b"b")
    )
    assert list(first) == [TENSORRT, CUDA, CPU]
    assert first[TENSORRT]["trt_engine_cache_enable"]
    assert first[TENSORRT]["trt_engine_cache_path"] != second[TENSORRT]["trt_engine_cache_path"]
    assert select_providers(b"a", "float32", "cpu", [CPU, CUDA, TENSORRT]) == [(CPU, {})]


def test_an_onnx_file_that_is_not_a_detector_is_refused(tmp_path):
    (tmp_path / "a.onnx").write_text("<html>")
    with pytest.raises(jaxdet.JaxdetError, match="onnxruntime cannot load it"):
        jaxdet.load(tmp_path / "a.onnx")
