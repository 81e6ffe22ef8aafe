import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdet
from jaxdet.data.reading import read_dataset
from jaxdet.io.image_io import read_image
from jaxdet.losses.assigner import LabelCoverage, Targets
from jaxdet.models.crop_classifier import CropOutputs, compute_loss


@pytest.mark.parametrize(
    ("box", "labelled", "labels"),
    [
        ((24, 24, 72, 72), (True, True), (0, 1)),
        ((0, 0, 40, 40), (True, True), (0, 0)),
        ((24, 24, 72, 72), (False, True), (0, 1)),
    ],
)
def test_the_loss_is_of_the_central_object_and_the_labelled_classes(box, labelled, labels):
    logits = jnp.array([[0.5, -1.5]])
    coverage = LabelCoverage(np.tile(labelled, (1, 4, 1)), np.zeros((1, 2, 3), np.float32))
    targets = Targets(jnp.float32([[box]]), jnp.array([[1]]), jnp.array([[True]]), None, coverage)
    expected = optax.sigmoid_binary_cross_entropy(logits[0], jnp.float32(labels)) @ np.float32(
        labelled
    )
    actual = compute_loss(CropOutputs(logits, jnp.array([48.0, 48.0])), targets)["class"]
    assert actual == pytest.approx(expected)


def test_the_bundled_verifier_agrees_with_the_labels_of_its_crops(shared, tmp_path):
    data = tmp_path / "data.yaml"
    images = shared / "data/construction-safety"
    names = list(read_dataset(images / "data.yaml", ["val"]).classes)
    data.write_text(f"names: {names}\ntrain: {images}/valid/images\nval: {images}/valid/images")
    crops = read_dataset(jaxdet.write_verifier_crops(data=data, out=tmp_path / "crops"), ["val"])
    verifier = jaxdet.load("ppe-verifier", confidence=0.5)
    is_right = [
        crops.classes[sample.classes[0]]
        in verifier(read_image(sample.image_path), channels="rgb").labels
        for sample in crops.splits["val"].samples
        if len(sample.classes)
    ]
    assert len(is_right) > 400
    assert np.mean(is_right) > 0.85
