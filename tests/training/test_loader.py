import colorsys

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdet.data.dataset import KeypointSchema, Sample
from jaxdet.losses.outputs import Outputs
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.training.config.schema import Config
from jaxdet.training.data.augmentation import create_partner_pool, transform_boxes
from jaxdet.training.data.images import ImageSet
from jaxdet.training.data.loader import TrainDataLoader, render_batch
from jaxdet.training.data.warp import Warp, render_warp

SIDE = 64
SAME_COLOURS = {"hue": 0, "saturation": 0, "value": 0}
UNMOVED = {"mosaic": 0, "scale": 0, "translate": 0, "flip": 0}


def pack_pixels(rgb):
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA).view("<u4")[..., 0]


def load_batch(loader, step):
    return jax.jit(render_batch)(loader.load_step(step)[0])


def create_loader(augmentation, resident=True, label_count=1, changes=({},) * 6, **settings):
    """Six black images, each with one red box whose class is the image's index.

    Its keypoints are its upper left corner, its upper right corner, and one with no label.
    """
    sizes = np.array([(64, 40), (32, 64), (64, 64)] * 2)
    pixels = np.zeros((6, SIDE, SIDE), np.uint32)
    samples = []
    for index, size in enumerate(sizes):
        x1, y1, x2, y2 = box = np.array([2 + index, 6, 28, 30 + index])
        pixels[index, y1:y2, x1:x2] = 255
        boxes = np.tile(box / np.tile(size, 2), (label_count, 1)).astype(np.float32)
        points = np.float32(
            [[[x1, y1, 1], [x2, y1, 1], [0, 0, 0]]] * label_count / np.array([*size, 1])
        )
        samples.append(Sample(None, boxes, np.full(label_count, index), points, **changes[index]))
    augmentation = {
        "mosaic": 1,
        "scale": 0.5,
        "saturation": 0.7,
        "value": 0.4,
        "flip": 0.5,
    } | augmentation
    config = Config(image_size=SIDE, batch_size=4, augmentation=augmentation, **settings)
    return TrainDataLoader(
        ImageSet(samples, pixels, sizes, KeypointSchema(3, (1, 0, 2))),
        config,
        DeviceMesh(jax.devices()),
        resident,
        class_count=6,
    )


def test_balance_samples_an_image_by_its_rarest_class():
    classes = [np.array(class_ids, int) for class_ids in [[0, 0, 1], [], *[[0]] * 98]]
    for balance, odds in [(0.0, 1), (0.5, 10), (1.0, 100)]:
        repeats = np.bincount(create_partner_pool(classes, balance))
        assert repeats[0] / repeats[1:].mean() == pytest.approx(odds, rel=0.15)
        assert len(repeats) == 100
        assert repeats.all()


@pytest.mark.parametrize("mosaic", [0, 1])
def test_labels_follow_their_pixels(mosaic):
    loader = create_loader(SAME_COLOURS | {"mosaic": mosaic})
    checked = 0
    for index in range(10):
        images, targets = jax.device_get(load_batch(loader, index))
        for image, boxes, _, valid in zip(images, *targets[:3], strict=True):
            red = (image[..., 0] > 127) & (image[..., 1] < 30)
            _, _, blobs, _ = cv2.connectedComponentsWithStats(red.astype(np.uint8))
            drawn = np.hstack([blobs[1:, :2], blobs[1:, :2] + blobs[1:, 2:4]])
            for box in boxes[valid]:
                assert abs(drawn - box).max(axis=1).min() <= 1
                checked += 1
            assert valid.sum() >= (blobs[1:, 4] > 0.12 * 26 * 29 * 1.5**2).sum()
    assert checked >= 35


def test_keypoints_follow_their_boxes_and_a_flip_swaps_their_pairs():
    loader = create_loader({}, model="yolo11n-pose")
    checked = 0
    for index in range(10):
        boxes, _, valid, keypoints = jax.device_get(load_batch(loader, index).targets[:4])
        for (x1, y1, x2, _), points in zip(boxes[valid], keypoints[valid], strict=True):
            for (x, y), point in zip([(x1, y1), (x2, y1)], points, strict=False):
                in_view = 0 < x < SIDE and y > 0
                np.testing.assert_allclose(point, np.multiply([x, y, 1], in_view), atol=1e-3)
                checked += in_view
            assert not points[2].any()
    assert checked >= 35


def test_a_rotated_box_is_the_hull_of_its_pixels():
    loader = create_loader(SAME_COLOURS | UNMOVED | {"rotate": 180})
    for index in range(5):
        images, targets = jax.device_get(load_batch(loader, index))
        for image, box in zip(images, targets.boxes[:, 0], strict=True):
            ys, xs = np.nonzero((image[..., 0] > 127) & (image[..., 1] < 60))
            if box.min() > 0 and box.max() < SIDE:
                np.testing.assert_allclose([xs.min(), ys.min(), xs.max(), ys.max()], box, atol=2.5)
    assert np.ptp(targets.boxes[:, 0, 2] - targets.boxes[:, 0, 0]) > 5


def test_an_occluded_object_loses_its_label():
    warp = make_warp([[1, 0, 0], [0, 1, 0]], occlusion=[8, 8, 32, 32])
    boxes = np.array([[9, 9, 31, 31], [16, 16, 40, 40]]) / SIDE
    assert transform_boxes(warp, boxes, np.zeros(2, int), np.full(2, 3), SIDE)[1].tolist() == [0, 1]
    expected = NOISE.copy()
    expected[8:32, 8:32] = 114
    np.testing.assert_array_equal(jax.jit(render_warp)(pack_pixels(NOISE)[None], warp)[0], expected)


@pytest.mark.parametrize("mosaic", [0, 1])
def test_class_mask_follows_each_tile(mosaic):
    changes = [{"labelled": frozenset([index])} for index in range(6)]
    loader = create_loader({"mosaic": mosaic, "rotate": 30}, changes=changes)
    outputs = Outputs(jnp.zeros((1, 84, 4, 1)), jnp.zeros((1, 84, 6)), (SIDE, SIDE))
    points, strides = outputs.compute_anchors()
    checked_count = 0
    for step in range(8):
        inputs = loader.load_step(step)[0]
        masks = np.asarray(inputs.targets.coverage.compute_mask(points * strides))
        assert (masks.sum(axis=-1) == 1).all()
        for row, slot in np.argwhere(inputs.targets.valid):
            box = np.asarray(inputs.targets.boxes[row, slot])
            distances = abs((points * strides)[0] - (box[:2] + box[2:]) / 2).max(axis=1)
            if distances.min() < min(box[2:] - box[:2]) / 4:
                assert masks[row, distances.argmin(), inputs.targets.classes[row, slot]]
                checked_count += 1
    assert checked_count > 15


def test_images_are_drawn_in_proportion_to_their_weights():
    weights = [4, 2, 1, 0.5, 0.25, 0.25]
    loader = create_loader({"plain_epochs": 0}, changes=[{"weight": weight} for weight in weights])
    indices = [np.ravel(loader.load_step(step)[0].warp.image_indices) for step in range(150)]
    fractions = np.bincount(np.concatenate(indices)) / (150 * 16)
    np.testing.assert_allclose(fractions, np.divide(weights, 8), atol=0.025)


def test_degradation_changes_pixels_and_not_labels():
    clean, degraded = (load_batch(create_loader(changes), 0) for changes in ({}, {"fog": 1}))
    np.testing.assert_array_equal(clean.targets.boxes, degraded.targets.boxes)
    assert degraded.images.mean() > clean.images.mean() + 10


def test_an_epoch_includes_every_image():
    loader = create_loader(UNMOVED)
    class_ids_seen = np.concatenate(
        [load_batch(loader, index).targets.classes[:, 0] for index in range(4)]
    )
    assert set(class_ids_seen[:6]) == set(class_ids_seen[8:14]) == set(range(6))
    assert class_ids_seen[:6].tolist() != class_ids_seen[8:14].tolist()


def test_no_label_is_dropped_from_a_crowd():
    assert (
        load_batch(create_loader(UNMOVED, label_count=700), 0).targets.valid.sum(axis=1) == 700
    ).all()


def test_mosaic_ends_before_the_last_epochs():
    loader = create_loader({"plain_epochs": 1, "scale": 0}, epochs=2)
    before, after = (load_batch(loader, index).targets.valid.sum(axis=1).max() for index in (1, 2))
    assert before > 1
    assert after == 1


def test_a_batch_depends_only_on_the_seed_and_its_index():
    resident = create_loader({})
    from_host = create_loader({}, resident=False)
    other = create_loader({}, seed=1)
    load_batch(resident, 0)
    jax.tree.map(np.testing.assert_array_equal, load_batch(resident, 5), load_batch(from_host, 5))
    assert (load_batch(resident, 5).images != load_batch(other, 5).images).any()


def make_warp(to_plane, colour=(0, 1, 1, 1), occlusion=(0, 0, 0, 0)):
    floats = [[0, 0]] * 3 + [[SIDE, SIDE]], to_plane, colour, occlusion
    return Warp(np.zeros((1, 4), np.int32), *(np.float32([values]) for values in floats))


def render_image(image, to_plane, colour):
    rendered = jax.jit(render_warp)(pack_pixels(image)[None], make_warp(to_plane, colour))
    return np.asarray(rendered)[0]


NOISE = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)


def test_sampling_equals_opencvs_resize():
    expected = cv2.resize(NOISE, None, fx=2, fy=2)[:SIDE, :SIDE]
    actual = render_image(NOISE, [[0.5, 0, 0], [0, 0.5, 0]], [0, 1, 1, 1])
    np.testing.assert_allclose(actual, expected, atol=1)


def test_colour_jitter_equals_colorsys():
    def adjust_colours(rgb):
        hue, saturation, value = colorsys.rgb_to_hsv(*rgb / 255)
        return colorsys.hsv_to_rgb((hue - 0.1) % 1, min(saturation * 1.3, 1), value * 0.8)

    actual = render_image(NOISE, [[1, 0, 0], [0, 1, 0]], [-0.1, 1.3, 0.8, 1])
    np.testing.assert_allclose(
        actual, np.apply_along_axis(adjust_colours, 2, NOISE) * 255, atol=0.51
    )


def test_contrast_is_a_gain_about_middle_grey():
    actual = render_image(NOISE, [[1, 0, 0], [0, 1, 0]], [0, 1, 1, 1.5])
    np.testing.assert_allclose(actual, (127.5 + 1.5 * (NOISE - 127.5)).clip(0, 255), atol=0.51)
