import jax
import numpy as np
import optax
import pytest

import jaxdet


@pytest.fixture
def loader(scenes):
    return jaxdet.create_data_loader(scenes, image_size=64, batch_size=4, seed=0, epochs=10)


def test_each_iteration_is_the_next_epoch(loader):
    first, second = ([np.asarray(batch.images) for batch in loader] for _ in range(2))
    assert len(first) == len(loader) == 6
    assert first[0].shape == (4, 64, 64, 3)
    assert not np.array_equal(first, second)
    loader.epoch = 1
    np.testing.assert_array_equal([batch.images for batch in loader], second)


def test_a_traced_init_is_refused(tiny):
    model = jaxdet.create_model(tiny, class_names=["helmet"])
    with pytest.raises(jaxdet.JaxdetError, match="outside jit"):
        jax.jit(model.init)(jax.random.key(0))


def test_forward_and_reverse_derivatives_agree(loader, tiny):
    batch = next(iter(loader))

    def create_loss(forward_mode):
        model = jaxdet.create_model(tiny, class_names=loader.class_names, forward_mode=forward_mode)
        variables = model.init(jax.random.key(0))

        def compute_loss(params):
            outputs, _ = model.apply(variables | {"params": params}, batch.images, train=True)
            return model.compute_loss(outputs, batch.targets)

        return compute_loss, variables["params"]

    compute_loss, params = create_loss(forward_mode=False)
    gradients = jax.jit(jax.grad(compute_loss))(params)
    compute_loss, _ = create_loss(forward_mode=True)
    _, derivative = jax.jit(lambda: jax.jvp(compute_loss, (params,), (gradients,)))()
    assert float(derivative) == pytest.approx(
        float(optax.tree.vdot(gradients, gradients)), rel=1e-3
    )


def test_a_custom_loop_gives_a_complete_detector(loader, tiny, scenes, tmp_path):
    model = jaxdet.create_model(tiny, class_names=loader.class_names)
    variables = model.init(jax.random.key(0))
    optimizer = optax.adam(0.02)

    def compute_loss(params, batch_stats, batch):
        variables = {"params": params, "batch_stats": batch_stats}
        outputs, batch_stats = model.apply(variables, batch.images, train=True)
        return model.compute_loss(outputs, batch.targets), batch_stats

    @jax.jit
    def train_step(params, batch_stats, state, batch):
        gradients, batch_stats = jax.grad(compute_loss, has_aux=True)(params, batch_stats, batch)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), batch_stats, state

    carry = variables["params"], variables["batch_stats"], optimizer.init(variables["params"])
    for _ in range(15):
        for batch in loader:
            carry = train_step(*carry, batch)
    detector = model.create_detector({"params": carry[0], "batch_stats": carry[1]})
    map50 = jaxdet.evaluate(detector, data=scenes).map50
    assert detector.image_size == 64
    assert map50 > 0.1

    detector.save(tmp_path / "a.safetensors")
    assert jaxdet.evaluate(tmp_path / "a.safetensors", data=scenes).map50 == map50
    exported = jaxdet.export(detector, out=tmp_path / "a.onnx", data=scenes)
    assert exported.scores["float32"]["map50"] == pytest.approx(map50, abs=2e-3)
    reloaded = jaxdet.create_model(
        class_names=loader.class_names, weights=tmp_path / "a.safetensors"
    )
    assert optax.tree.allclose(reloaded.init(jax.random.key(1))["params"], carry[0])
