import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

import jaxdet
from jaxdet.models import registry
from jaxdet.models.counting import measure_size
from jaxdet.models.variable_trees import fold_batch_norm
from jaxdet.models.weights.file import read_model, write_model
from jaxdet.models.weights.transfer import transfer_weights
from jaxdet.pruning import run, selection
from jaxdet.pruning.coupling import PINNED, Layer, find_coupling
from jaxdet.pruning.lamp import choose_channels, compute_lamp_scores, cut_channels, mask_channels
from jaxdet.pruning.magnitudes import ActivationMagnitudes, WeightMagnitudes
from jaxdet.pruning.reconstruction import LayerRefitter


def choose_by_weights(model, layers, speedup, multiple):
    return choose_channels(
        model, layers, speedup, multiple, lambda kept: WeightMagnitudes(model, layers)
    )


def describe_stem():
    """Return the channels between the tiny model's first two layers, and those layers."""
    channels = np.arange(1, 17)
    pinned = np.full(32, PINNED)
    return channels, {
        ("backbone", "Conv_0"): Layer(pinned[:3], channels, 1),
        ("head", "Conv_0"): Layer(channels, pinned, 1),
    }


def test_lamp_equals_a_worked_example():
    np.testing.assert_allclose(compute_lamp_scores(np.array([1.0, 4, 9])), [1 / 14, 4 / 13, 1])


# YOLOv8's blocks are all in MFD-YOLO, and YOLO11's and CSP-YOLO's in the others.
@pytest.mark.parametrize("name", ["yolov5nu", "yolo26n", "mfd-yolo", "offshore-yolo11n"])
def test_removing_channels_equals_zeroing_them(create_random_model, name):
    model = create_random_model(name)
    layers = find_coupling(model)
    kept = choose_by_weights(model, layers, speedup=1.5, multiple=8)
    pruned = cut_channels(model, layers, kept)
    gflops = [measure_size(model.spec, m.variables)[1] for m in (model, pruned)]
    assert 1.5 <= gflops[0] / gflops[1] < 1.56
    assert all(kept[x.outputs].all() or kept[x.outputs].sum() % 8 == 0 for x in layers.values())

    zeroed = flatten_dict(fold_batch_norm(model.variables)["params"])
    for path, tensor in zeroed.items():
        if path[:-1] in layers:
            zeroed[path] = np.where(
                np.broadcast_to(kept[layers[path[:-1]].outputs], tensor.shape), tensor, 0
            )
    images = np.random.default_rng(0).integers(256, size=(1, 64, 64, 3), dtype=np.uint8)
    compiler_options = {"xla_backend_optimization_level": 0}
    run_model = jax.jit(
        lambda v: model.spec.module.apply(v, images).get_inference_outputs().decode(),
        compiler_options=compiler_options,
    )
    expected = run_model({"params": unflatten_dict(zeroed)})
    np.testing.assert_allclose(
        run_model(fold_batch_norm(pruned.variables)), expected, rtol=1e-3, atol=1e-3
    )
    masked = mask_channels(model, layers, kept)
    np.testing.assert_allclose(run_model(fold_batch_norm(masked.variables)), expected, atol=1e-5)
    assert abs(run_model(fold_batch_norm(model.variables)) - expected).max() > 0.02


def test_dead_channels_are_pruned_first_and_unprunable_groups_are_kept(create_random_model):
    model = create_random_model("yolo11n")
    backbone = model.variables["params"]["backbone"]
    backbone["down3"]["kernel"][..., 8:16] = backbone["down3"]["scale"][8:16] = 0
    for half in ("bypass", "enter"):
        backbone["stage3"][half]["kernel"][:, :, 8:16] = 0
    layers = find_coupling(model)
    kept = choose_by_weights(model, layers, speedup=1.001, multiple=8)
    assert np.flatnonzero(~kept[layers["backbone", "down3"].outputs]).tolist() == [*range(8, 16)]
    assert np.sum(~kept) == 8
    unpruned_layers = {
        path[-1] for path, layer in layers.items() if (layer.outputs == PINNED).all()
    }
    assert unpruned_layers == {"qkv", "position", "regress", "classify"}
    pruned = cut_channels(model, layers, choose_by_weights(model, layers, speedup=2, multiple=8))
    pose = transfer_weights(pruned, create_random_model("yolo11n-pose"), seed=0).variables
    assert (
        measure_size(registry.create_spec("yolo11n-pose", 2), pose)[1] < 4.5
    )  # it can gain keypoints, and runs
    with pytest.raises(jaxdet.JaxdetError, match=r"at most \d+\.\d+ can"):
        choose_by_weights(model, layers, speedup=1000, multiple=8)


def test_each_stage_ranks_the_channels_that_the_previous_one_kept(create_random_model, tiny):
    model = create_random_model(tiny)
    layers = find_coupling(model)
    stage_gflops = []

    def create_magnitudes(kept):
        stage_gflops.append(
            measure_size(model.spec, cut_channels(model, layers, kept).variables)[1]
        )
        return WeightMagnitudes(model, layers)

    kept = choose_channels(model, layers, 2, 1, create_magnitudes, stage_count=2)
    assert stage_gflops[1] / stage_gflops[0] == pytest.approx(0.75, abs=0.04)
    assert (kept == choose_by_weights(model, layers, speedup=2, multiple=1)).all()


def test_a_pruned_model_is_fine_tuned_reported_and_pruned_again(
    create_random_model, scenes, tiny, tmp_path
):
    names = ("person", "helmet", "vest", "boots")
    write_model(create_random_model(tiny, names), tmp_path / "a.safetensors")
    shared = {"speedup": 1.1, "data": scenes, "multiple": 2, "batch_size": 4}
    first = jaxdet.prune(
        tmp_path / "a.safetensors", out=tmp_path / "b", epochs=1, keep_classes=True, **shared
    )
    assert read_model(first).names == names
    second = jaxdet.prune(first, out=tmp_path / "c", epochs=0, **shared)
    assert first.before.gflops > 1.1 * first.after.gflops > 1.21 * second.after.gflops
    assert sum("pruned" in step for step in read_model(second).origin) == 2
    assert (first.folder / "channels.png").exists()
    assert "head/classify" in first.whole
    with pytest.raises(jaxdet.JaxdetError, match="holds another model"):
        jaxdet.prune(first, out=first, epochs=0, **shared)


def test_refitting_restores_a_channel_that_another_one_repeats(create_random_model, tiny):
    model = create_random_model(tiny)
    stem = [model.variables[name]["backbone"]["Conv_0"] for name in ("params", "batch_stats")]
    for tensor in jax.tree.leaves(stem):
        tensor[..., 8:] = tensor[..., :8]
    _, layers = describe_stem()
    kept = np.arange(17) <= 8
    cut = cut_channels(model, layers, kept)
    images = np.random.default_rng(0).integers(256, size=(12, 64, 64, 3), dtype=np.uint8)
    masked = LayerRefitter(model, layers, images[:8]).refit_layers(kept)
    refitted = cut_channels(masked, layers, kept)
    expected, *outputs = (
        model.spec.module.apply(x.variables, images[8:]).class_logits
        for x in (model, cut, refitted)
    )
    before, after = (abs(logits - expected).mean() for logits in outputs)
    assert after < before / 20


def test_a_duplicate_channel_has_low_importance_only_while_its_duplicate_is_kept(
    create_random_model, tiny
):
    model = create_random_model(tiny)
    stem = [model.variables[name]["backbone"]["Conv_0"] for name in ("params", "batch_stats")]
    for tensor in jax.tree.leaves(stem):
        tensor[..., 1] = tensor[..., 0]
    channels, layers = describe_stem()
    images = np.random.default_rng(0).integers(256, size=(8, 64, 64, 3), dtype=np.uint8)
    compute_magnitudes = ActivationMagnitudes(model, layers, images)
    kept = np.ones(17, bool)
    with_copy = compute_magnitudes(kept)[channels]
    kept[channels[1]] = False
    assert set(with_copy.argsort()[:2]) == {0, 1}
    assert compute_magnitudes(kept)[channels[0]] > 10 * with_copy[0]


def test_a_run_resumes_with_the_channels_that_it_began_with(
    create_random_model, scenes, tiny, tmp_path, monkeypatch
):
    write_model(
        create_random_model(tiny, ("person", "helmet", "vest")),
        weights := tmp_path / "a.safetensors",
    )
    settings = {"speedup": 1.1, "data": scenes, "multiple": 2, "batch_size": 4, "epochs": 1}
    monkeypatch.setattr(run, "measure_latencies", lambda *models: [1.0] * len(models))
    first = jaxdet.prune(weights, out=tmp_path / "new", **settings)
    with pytest.raises(jaxdet.JaxdetError, match="holds a different run"):
        jaxdet.prune(weights, out=first, **settings | {"speedup": 1.3})
    monkeypatch.setattr(selection, "ActivationMagnitudes", None)
    assert jaxdet.prune(weights, out=first, **settings) == first

    older = jaxdet.prune(weights, out=tmp_path / "old", criterion="weights", **settings)
    (older.folder / "kept-channels.json").unlink()  # as 0.3.0 left its runs
    assert jaxdet.prune(weights, out=older, **settings) == older
