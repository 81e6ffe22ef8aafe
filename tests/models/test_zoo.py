import jax
import numpy as np
import pytest

from jaxdet import list_models
from jaxdet.models import registry
from jaxdet.models.counting import measure_size
from jaxdet.models.variable_trees import fold_batch_norm
from jaxdet.models.yolo.network import compute_variable_shapes, initialize_variables

DFL_CONSTANTS = 16  # which the published counts include, but for YOLO26's
FAMILIES = {
    "yolov5{}u": (2_654_816, 9_153_152, 25_111_456, 53_225_024, 97_276_448),
    "yolov8{}": (3_157_200, 11_166_560, 25_902_640, 43_691_520, 68_229_648),
    "yolo11{}": (2_624_080, 9_458_752, 20_114_688, 25_372_160, 56_966_176),
    "yolo11{}-pose": (2_874_462, 9_918_238, 20_912_364, 26_169_836, 58_798_636),
    "yolo26{}": (2_572_280, 10_009_784, 21_896_248, 26_299_704, 58_993_368),
}
GFLOPS = {
    "yolov5{}u": (7.7, 24.0, 64.2, 135.0, 246.4),
    "yolov8{}": (8.7, 28.6, 78.9, 165.2, 257.8),
    "yolo11{}": (6.5, 21.5, 68.0, 86.9, 194.9),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_sizes_equal_the_published_ones(family):
    sizes = list_models(1 if "pose" in family else 80, [family.format(s) for s in "nsmlx"])
    constants = 0 if "26" in family else DFL_CONSTANTS
    assert tuple(size.parameters + constants for size in sizes) == FAMILIES[family]
    if family in GFLOPS:
        assert [size.gflops for size in sizes] == pytest.approx(GFLOPS[family], abs=0.051)


@pytest.mark.parametrize(
    ("name", "classes", "parameters"),
    [
        ("csp-yolo", 3, 2_516_953),
        ("yolo11m-tssa", 10, 19_991_090),
        ("yolo11m-sfeaf", 10, 24_007_214),
        ("offshore-yolo11m", 10, 23_937_586),
    ],
)
def test_the_papers_sizes(name, classes, parameters):
    assert measure_size(registry.create_spec(name, classes))[0] + DFL_CONSTANTS == parameters


@pytest.mark.parametrize(
    ("name", "parameters", "gflops"),
    [
        ("yolov8n", 3_006_233, 8.08),
        ("yolov8n-mgpc", 2_871_577, 7.87),
        ("yolov8n-mfdpn", 3_042_649, 9.38),
        ("yolov8n-dtadh", 2_240_230, 8.59 + 0.89),  # the paper leaves out DCNv2 and two projections
        ("mfd-yolo", 2_505_958, 9.71 + 0.89),
    ],
)
def test_the_mfd_yolo_ablations_folded_sizes(name, parameters, gflops):
    network = registry.create_spec(name, 3).module
    counted = measure_size(
        registry.create_spec(name, 3), fold_batch_norm(initialize_variables(network, seed=0))
    )
    assert counted == (parameters - DFL_CONSTANTS, pytest.approx(gflops, abs=0.015))


@pytest.mark.parametrize(
    "name", ["yolo26n", "efficient-yolo", "dinov2-yolo", "mfd-yolo", "offshore-yolo11n"]
)
def test_any_sides_that_divide_by_32_at_half_precision(name):
    network = registry.create_spec(name, 3).module

    def run(variables, images):
        return (
            registry.create_spec(name, 3)
            .apply_training(variables, images.astype("bfloat16"), jax.random.key(0))[0]
            .compute_candidates()
        )

    results = jax.eval_shape(
        run, compute_variable_shapes(network), np.zeros((2, 32, 96, 3), np.uint8)
    )
    assert (results.shape, results.dtype) == ((2, 48 + 12 + 3, 6), "float32")


def test_the_seed_fixes_the_weights():
    network = registry.create_spec("yolo11n", 3).module
    a, b, c = (
        initialize_variables(network, s)["params"]["backbone"]["stem"]["kernel"] for s in (1, 1, 2)
    )
    assert (a == b).all()
    assert (a != c).all()
    assert 0.9 < abs(a).max() * 27**0.5 <= 1


def test_layers_take_their_channel_counts_from_their_weights():
    """Cutting channels out of one half of a block equals silencing them."""
    network = registry.create_spec("yolo11n", 3).module
    variables = fold_batch_norm(initialize_variables(network, seed=0))
    variables = jax.tree.map(lambda leaf: leaf * 2.4 if leaf.ndim == 4 else leaf, variables)
    images = np.random.default_rng(0).integers(256, size=(1, 64, 96, 3), dtype=np.uint8)
    run = jax.jit(lambda variables: network.apply(variables, images).box_logits)
    stage = variables["params"]["backbone"]["stage2"]
    original_output = np.array(run(variables))  # waits, as the weights are about to change in place
    stage["merge"]["kernel"][:, :, :5] = 0
    silenced = np.array(run(variables))
    stage["bypass"] = {name: value[..., 5:] for name, value in stage["bypass"].items()}
    stage["merge"]["kernel"] = stage["merge"]["kernel"][:, :, 5:]
    np.testing.assert_allclose(run(variables), silenced, atol=1e-5)
    assert abs(original_output - silenced).max() > 1e-4
