import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxdet.optim import sophia


def test_two_steps_of_algorithm_3_equal_a_worked_example():
    optimizer = sophia(0.1, b1=0.5, b2=0.75, gamma=2.0, weight_decay=0.5)
    params = jnp.array([1.0, 1, 1])
    gradient = jnp.array([2.0, 8, -2])
    state = optimizer.init(params)
    # m = (1, 4, −1) and γh = (4, 2, −2): one step is free, one is clipped, one has h < 0.
    updates, state = optimizer.update(gradient, state, params, hessian=jnp.array([8.0, 4, -4]))
    params = optax.apply_updates(params, updates)
    np.testing.assert_allclose(params, [0.95 - 0.025, 0.95 - 0.1, 0.95 + 0.1], rtol=1e-6)
    # m₁ = 1.5, and h stays.
    updates, state = optimizer.update(gradient, state, params, hessian=None)
    assert (params + updates)[0] == pytest.approx(0.95 * 0.925 - 0.1 * 1.5 / 4)


def test_a_missing_hessian_argument_raises():
    optimizer = sophia(0.1)
    params = jnp.ones(2)
    with pytest.raises(TypeError, match="hessian"):
        optimizer.update(params, optimizer.init(params), params)


def test_fractions_leave_out_coordinates_without_momentum():
    optimizer = sophia(0.1, b1=0.5, b2=0.75, gamma=2.0)
    params = jnp.ones(5)
    gradient = jnp.array([2.0, 8, -2, 2, 0])
    hessian = jnp.array([8.0, 4, -4, 0, 0])
    state = optimizer.update(gradient, optimizer.init(params), params, hessian=hessian)[1][0]
    assert (state.unclipped, state.nonpositive) == (1 / 4, 2 / 4)


def test_a_corrected_h_is_the_first_estimate_itself():
    optimizer = sophia(1.0, b1=0.0, gamma=1.0, weight_decay=0.0, correct_bias=True)
    params = jnp.ones(1)
    updates, _ = optimizer.update(params, optimizer.init(params), params, hessian=4 * params)
    assert updates[0] == pytest.approx(-1 / 4, rel=1e-5)


def test_gamma_converges_to_the_target_unclipped_fraction():
    optimizer = sophia(0.1, gamma=1e-5, unclipped_target=0.3)
    params = jnp.ones(1000)
    hessian = jnp.logspace(-3, 3, 1000)
    state = optimizer.init(params)
    update = jax.jit(optimizer.update)
    for _ in range(300):
        updates, state = update(params, state, 0 * params, hessian=hessian)
    assert (abs(updates) < 0.0999).mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda: optax.chain(optax.identity(), sophia(optax.constant_schedule(0.1))),
        lambda: optax.inject_hyperparams(sophia)(learning_rate=0.1),
        lambda: optax.masked(sophia(0.1), {"a": True, "b": False}),
        lambda: optax.partition({0: sophia(0.1), 1: optax.adam(0.1)}, {"a": 0, "b": 1}),
        lambda: sophia(0.1, mask={"a": True, "b": False}),
    ],
)
def test_optax_wrappers_give_the_same_update(wrap):
    params = {"a": jnp.array([1.0, -2]), "b": jnp.ones(3)}
    hessian = optax.tree.full_like(params, 600)
    bare, wrapped = (
        jax.jit(optimizer.update)(params, optimizer.init(params), params, hessian=hessian)[0]["a"]
        for optimizer in (sophia(0.1), wrap())
    )
    np.testing.assert_allclose(wrapped, bare, rtol=1e-5)


TWO_DEVICES = """
import jax, jax.numpy as jnp, numpy as np
from jaxdet.optim import hutchinson, sophia
optimizer, params = sophia(0.1, gamma=1e3), jnp.array([1.0, -2, 3])
rows = jax.random.normal(jax.random.key(0), (8, 3))

def step(rows, mean=lambda x: x):
    loss = lambda params: jnp.cosh(rows @ params / 4).mean()
    hessian = mean(hutchinson(loss, params, jax.random.key(1)))
    gradient = mean(jax.grad(loss)(params))
    return optimizer.update(gradient, optimizer.init(params), params, hessian=hessian)[0]

split = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "d"), jax.P("d"))
mapped = jax.pmap(lambda rows: step(rows, lambda x: jax.lax.pmean(x, "d")), "d")
for result in jax.jit(step)(jax.device_put(rows, split)), *np.array(mapped(rows.reshape(2, 4, 3))):
    np.testing.assert_allclose(result, step(rows), rtol=1e-5)
"""


def test_a_sharded_jit_and_pmap_agree_with_one_device():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    assert subprocess.run([sys.executable, "-c", TWO_DEVICES], env=environment).returncode == 0


def test_the_manuals_example_learns():
    page = (Path(__file__).parents[2] / "docs/optimizers.md").read_text()
    exec(re.search(r"```python\n(import jax.*?)```", page, re.DOTALL)[1], names := {})
    assert (names["logits"](names["params"]).argmax(-1) == names["y"]).mean() > 0.95
