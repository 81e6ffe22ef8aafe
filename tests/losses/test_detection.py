from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy

from jaxdet.core.boxes import cxcywh_to_xyxy
from jaxdet.losses.assigner import Targets, assign_targets
from jaxdet.losses.boxes import compute_complete_iou, compute_wasserstein_similarity
from jaxdet.losses.detection import LossParameters, compute_detection_loss
from jaxdet.losses.distillation import compute_distillation_loss
from jaxdet.losses.outputs import Outputs
from jaxdet.runtime.implementations import select_implementations


@jax.jit
def loss_and_gradients(outputs, targets):
    def compute_total_loss(outputs):
        terms = compute_detection_loss(outputs, targets, LossParameters())
        return terms.sum(), terms

    gradients, terms = jax.grad(compute_total_loss, has_aux=True)(outputs)
    return terms, gradients.box_logits, gradients.class_logits


@pytest.mark.parametrize("case", ["large", "small"])
def test_values_and_gradients_equal_ultralytics(shared, case):
    file = np.load(shared / "reference/loss.npz")
    arrays = {key.removeprefix(f"{case}_"): jnp.array(file[key]) for key in file}
    outputs = Outputs(arrays["box_logits"], arrays["class_logits"], (160, 160))
    actual = loss_and_gradients(
        outputs, Targets(arrays["boxes"], arrays["classes"], arrays["valid"])
    )
    for value, key in zip(actual, ["loss", "box_logits_grad", "class_logits_grad"], strict=True):
        np.testing.assert_allclose(
            value, arrays[key], rtol=1e-4, atol=1e-6 * abs(arrays[key]).max()
        )


def random_case(labels, slots):
    rng = np.random.default_rng(labels)
    box_logits = rng.normal(size=(1, 336, 4, 16)) - np.arange(16) * 0.6
    outputs = Outputs(jnp.array(box_logits), jnp.array(rng.normal(size=(1, 336, 3))), (128, 128))
    boxes = cxcywh_to_xyxy(rng.uniform([0, 0, 4, 4], [128, 128, 60, 60], (1, slots, 4)))
    valid = rng.permutation(slots)[None] < labels
    return outputs, Targets(*map(jnp.array, (boxes, rng.integers(3, size=(1, slots)), valid)))


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(("labels", "slots"), [(3, 5), (300, 333)])
def test_the_assigner_equals_the_reference_implementation(labels, slots, platform):
    outputs, targets = random_case(labels, slots)
    points, strides = outputs.compute_anchors()
    centres = (points * strides)[0]
    predicted = (outputs.decode_cell_boxes() * strides)[0]
    boxes, classes = (np.array(t[0][targets.valid[0]]) for t in targets[:2])
    half = np.maximum(boxes[:, 2:] - boxes[:, :2], 16)[:, None] / 2
    inside = (abs(centres - (boxes[:, 2:] + boxes[:, :2])[:, None] / 2) < half).all(-1)
    o = np.array(compute_complete_iou(jnp.array(boxes[:, None]), predicted[None])).clip(0) * inside
    m = np.array(jax.nn.sigmoid(outputs.class_logits))[0].T[classes] ** 0.5 * o**6
    kept = (m >= np.sort(m)[:, -10:-9]) & (m > 0)
    for anchor in np.flatnonzero(kept.sum(0) > 1):
        kept[:, anchor] = np.arange(labels) == o[:, anchor].argmax()
    m = m * kept
    o = o * kept
    t = m * o.max(1, keepdims=True) / (m.max(1, keepdims=True) + 1e-9)

    actual = jax.jit(select_implementations(platform)(assign_targets))(outputs, targets)
    positive = kept.any(0)
    np.testing.assert_allclose(actual.weights[0], t.sum(0), atol=1e-4)
    np.testing.assert_array_equal(actual.boxes[0][positive], boxes[kept.argmax(0)[positive]])


def test_a_batch_of_backgrounds_has_only_a_class_loss():
    outputs, targets = random_case(0, 5)
    terms, box_gradient, class_gradient = loss_and_gradients(outputs, targets)
    assert terms[0] == terms[2] == 0
    assert not box_gradient.any()
    np.testing.assert_allclose(class_gradient, jax.nn.sigmoid(outputs.class_logits) / 2, rtol=1e-5)


def test_ciou_equals_a_worked_example():
    # IoU 1/2; centres 1 apart; an enclosing diagonal of √20; slants atan(1) and atan(2).
    v = 4 / np.pi**2 * (np.arctan(2) - np.arctan(1)) ** 2
    actual = compute_complete_iou(jnp.array([0.0, 0, 2, 2]), jnp.array([0.0, 0, 4, 2]))
    assert actual == pytest.approx(0.5 - 1 / 20 - v * v / (0.5 + v), abs=1e-6)


def test_nwd_is_the_wasserstein_distance_of_two_gaussians():
    a, b = np.random.default_rng(0).uniform(2, 40, (2, 4))
    first, second = (np.diag(box[2:] ** 2 / 4) for box in (a, b))
    root = scipy.linalg.sqrtm(second)
    shapes = np.trace(first + second - 2 * scipy.linalg.sqrtm(root @ first @ root))
    expected = np.exp(-np.sqrt(((a - b)[:2] ** 2).sum() + shapes) / 12.8)
    actual = compute_wasserstein_similarity(
        *(jnp.array(cxcywh_to_xyxy(box)) for box in (a, b)), 12.8
    )
    assert actual == pytest.approx(expected, rel=1e-5)


def test_nwd_works_in_pixels_and_changes_only_the_box_term():
    outputs, targets = random_case(3, 5)
    iou_only, blend, nwd = (
        jax.jit(compute_detection_loss)(
            outputs, targets, LossParameters(nwd=weight, nwd_scale=20.0)
        )
        for weight in (0.0, 0.5, 1.0)
    )
    boxes, _, weights, _ = jax.jit(assign_targets)(outputs, targets)
    similarity = compute_wasserstein_similarity(
        outputs.decode_cell_boxes() * outputs.compute_anchors()[1], boxes, 20.0
    )
    expected = 7.5 * (weights * (1 - similarity)).sum() / max(weights.sum(), 1)
    np.testing.assert_allclose(nwd, [expected, *iou_only[1:]], rtol=1e-5)
    np.testing.assert_allclose(blend, (iou_only + nwd) / 2, rtol=1e-5)


def test_a_one_to_one_head_gives_each_target_its_best_anchor_and_an_l1_loss():
    outputs, targets = random_case(3, 5)
    head = replace(outputs, box_logits=2 + outputs.box_logits[..., :1] / 4)
    many, one = (
        jax.jit(assign_targets, static_argnums=2)(head, targets, flag) for flag in (False, True)
    )
    best = [
        (many.weights * (many.slots == slot)).argmax() for slot in np.flatnonzero(targets.valid)
    ]
    assert np.flatnonzero(one.weights).tolist() == sorted(best)

    terms = jax.jit(compute_detection_loss)(
        replace(head, one_to_one=head), targets, LossParameters(one_to_many=0.0)
    )
    errors = abs(head.decode_cell_boxes() * head.compute_anchors()[1] - one.boxes).mean(-1) / 128
    expected = 1.5 * (one.weights * errors).sum() / max(one.weights.sum(), 1)
    np.testing.assert_allclose(terms[2], expected, rtol=1e-4)


@pytest.mark.parametrize("pull", [0.0, 0.5])
def test_the_pose_loss_equals_the_reference_implementation(pull):
    outputs, targets = random_case(3, 5)
    rng = np.random.default_rng(1)
    logits = rng.normal(size=(1, 336, 17, 3)).astype("f4")
    points = np.array(targets.boxes)[:, :, None, :2] + rng.uniform(0, 30, (1, 5, 17, 2))
    points = np.concatenate([points, rng.random((1, 5, 17, 1)) < 0.6], axis=-1)
    outputs = replace(outputs, keypoint_logits=jnp.array(logits))
    targets = targets._replace(keypoints=jnp.array(points))
    boxes, _, weights, slots = (
        np.array(part[0]) for part in jax.jit(assign_targets)(outputs, targets)
    )
    kappa = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
    (centres,), (strides,) = outputs.compute_anchors()
    rows = []
    for anchor in np.flatnonzero(weights):
        expected = points[0, slots[anchor], :, :2]
        labelled = points[0, slots[anchor], :, 2] > 0
        results = 2 * logits[0, anchor, :, :2] + np.floor(centres[anchor])
        squares = ((results - expected / strides[anchor]) ** 2).sum(axis=1)
        area = np.prod((boxes[anchor, 2:] - boxes[anchor, :2]) / strides[anchor])
        probability = scipy.special.expit(logits[0, anchor, :, 2])
        errors = squares / (8 * kappa**2 * area)
        misses = 1 - np.exp(-errors) + pull * np.log(1 + errors)
        rows.append(
            [
                misses[labelled].mean(),
                -np.log(np.where(labelled, probability, 1 - probability)).mean(),
            ]
        )
    terms = jax.jit(compute_detection_loss)(outputs, targets, LossParameters(keypoint_pull=pull))
    np.testing.assert_allclose(terms[3:], np.mean(rows, axis=0) * [12, 1], rtol=1e-4)


def test_distillation_is_the_sum_of_two_divergences():
    student = random_case(3, 5)[0]
    teacher = random_case(4, 5)[0]
    actual, reference = (
        scipy.special.expit(np.float64(x.class_logits)) for x in (student, teacher)
    )
    classes = scipy.special.rel_entr(reference, actual) + scipy.special.rel_entr(
        1 - reference, 1 - actual
    )
    bins = (scipy.special.softmax(np.float64(x.box_logits), -1) for x in (teacher, student))
    sides = scipy.special.rel_entr(*bins).sum(-1).mean(-1)
    weights = reference.max(-1)
    expected = (classes.sum() + (weights * sides).sum()) / weights.sum()
    assert compute_distillation_loss(student, teacher) == pytest.approx(expected, rel=1e-4)
    assert compute_distillation_loss(teacher, teacher) == 0
