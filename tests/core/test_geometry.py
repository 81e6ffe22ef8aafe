import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask

from jaxdet import Detections, JaxdetError, draw
from jaxdet.core import boxes
from jaxdet.core.letterbox import GREY, Letterbox, check_image_size, select_canvas
from jaxdet.inference.detector import LetterboxedImage
from jaxdet.training.data.disk_cache import shrink_to_side

centre_size = st.tuples(*[st.floats(0, 100)] * 2, *[st.floats(1, 100)] * 2)
box_arrays = st.lists(centre_size, min_size=1, max_size=5).map(np.array)
sizes = st.tuples(st.integers(1, 5000), st.integers(1, 5000))


@given(box_arrays)
def test_box_conversions_round_trip(given):
    np.testing.assert_allclose(boxes.xyxy_to_cxcywh(boxes.cxcywh_to_xyxy(given)), given, atol=1e-9)


@given(box_arrays, box_arrays)
def test_iou_equals_pycocotools(a, b):
    a = boxes.cxcywh_to_xyxy(a)
    b = boxes.cxcywh_to_xyxy(b)
    expected = mask.iou(boxes.xyxy_to_xywh(a), boxes.xyxy_to_xywh(b), [0] * len(b))
    np.testing.assert_allclose(boxes.compute_iou(a[:, None], b[None]), expected, atol=1e-6)


def test_box_functions_accept_jax_arrays():
    overlap = boxes.compute_iou(jnp.array([0.0, 0, 2, 2]), jnp.array([1.0, 0, 3, 2]))
    assert isinstance(overlap, jnp.ndarray)
    assert overlap == pytest.approx(1 / 3)


@given(sizes, st.sampled_from([32, 320, 416, 640]))
def test_a_rectangular_canvas_keeps_the_scale_of_a_square_one(size, side):
    canvas = select_canvas(size, side)
    assert Letterbox(size, canvas).scaled_size == Letterbox(size, (side, side)).scaled_size
    assert max(canvas) == side
    assert min(canvas) % 32 == 0


def test_canvases_for_common_aspect_ratios():
    sizes = [(1920, 1080), (3000, 2000), (640, 480), (500, 500), (1080, 1920), (5000, 10)]
    expected = [(640, 384), (640, 480), (640, 480), (640, 640), (384, 640), (640, 384)]
    assert [select_canvas(size, 640) for size in sizes] == expected
    assert select_canvas((1920, 1080), (640, 640)) == (640, 640)


@given(sizes, st.sampled_from([32, 320, 640]))
def test_letterbox_round_trips_boxes(size, side):
    letterbox = Letterbox(size, (side, side))
    box = np.array([[0.1, 0.2, 0.7, 1.0]]) * (size * 2)
    assert max(letterbox.scaled_size) == side
    np.testing.assert_allclose(letterbox.to_original(letterbox.to_canvas(box)), box, atol=0.2)


def test_letterbox_transforms_pixels_and_boxes_consistently():
    image = np.zeros((100, 200, 3), np.uint8)
    image[25:75, 50:100] = 255
    letterbox = Letterbox((200, 100), (64, 64))
    canvas = letterbox.apply(image)
    rows, columns = np.nonzero(canvas[..., 0] > 200)
    drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(letterbox.to_canvas(np.array([[50.0, 25, 100, 75]])), [drawn])
    assert (canvas[:16] == GREY).all()
    assert (canvas[48:] == GREY).all()


@pytest.mark.parametrize("factor", [3, 4, 6])
def test_a_large_image_is_shrunk_to_its_block_means(factor):
    noise = np.random.default_rng(0).integers(256, size=(32 * factor, 32 * factor, 3), dtype="u1")
    expected = noise.reshape(32, factor, 32, factor, 3).mean(axis=(1, 3))
    inference_canvas = LetterboxedImage.from_rgb(noise, 32).canvas
    np.testing.assert_allclose(inference_canvas, expected, atol=0.51)
    np.testing.assert_array_equal(shrink_to_side(noise, 32), inference_canvas)


def test_an_invalid_image_size_error_suggests_a_valid_size():
    with pytest.raises(JaxdetError, match="such as 512, not 500"):
        check_image_size(500)


@pytest.fixture
def detections():
    corners = np.array([[10.0, 30, 50, 60], [60, 40, 90, 80]])
    return Detections(corners, np.array([0.9, 0.4]), np.array([1, 0]), ("vest", "каска"))


def test_detections_support_indexing_and_class_remapping(detections):
    assert detections[detections.scores > 0.5].labels == detections[0].labels == ["каска"]
    renumbered = detections.remap_classes(("person", "vest"))
    assert renumbered.classes.tolist() == [1]
    assert renumbered.scores.tolist() == [0.4]


def test_isin_takes_one_name_as_a_name_and_not_as_characters(detections):
    assert detections.labels.isin("no-vest").tolist() == [False, False]
    assert detections.labels.isin("vest").tolist() == [False, True]


def test_detections_reject_mismatched_array_shapes(detections):
    with pytest.raises(ValueError, match="shapes"):
        Detections(detections.boxes, detections.scores[:1], detections.classes, detections.names)
    with pytest.raises(ValueError, match="index"):
        Detections(detections.boxes, detections.scores, detections.classes, ("vest",))


def test_drawing_outlines_boxes_on_a_copy(detections):
    image = np.zeros((100, 100, 3), np.uint8)
    drawn = draw(image, detections)
    assert drawn[50, 10].any()
    assert not drawn[50, 30].any()
    assert not image.any()


def test_a_workers_caption_does_not_hide_a_helmets():
    boxes = np.array([[100.0, 100, 130, 130], [99, 99, 160, 300]])
    detections = Detections(boxes, np.array([0.5, 0.9]), np.arange(2), ("helmet", "person"))
    image = np.zeros((400, 400, 3), np.uint8)
    both = draw(image, detections)
    alone = draw(image, detections[0])
    assert alone[85:98].any()
    assert (both[85:98] == alone[85:98]).all()
