import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxdet.optim import Bernoulli, Categorical, gauss_newton_bartlett, hutchinson

KEYS = jax.random.split(jax.random.key(0), 40_000)
ROWS, WEIGHTS = np.random.default_rng(0).normal(size=(2, 4, 4)).astype(np.float32)


def test_hutchinsons_mean_is_a_known_hessians_diagonal():
    hessian = jnp.array([[4.0, 1, 0], [1, -2, 0.5], [0, 0.5, 1]])

    def compute_loss(params):
        x = jnp.append(params["pair"], params["one"])
        return x @ hessian @ x / 2

    params = {"pair": jnp.ones(2), "one": jnp.array(3.0)}
    estimates = jax.jit(jax.vmap(lambda key: hutchinson(compute_loss, params, key)))(KEYS)
    np.testing.assert_allclose(estimates["pair"].mean(0), [4, -2], rtol=0.03)
    np.testing.assert_allclose(estimates["one"].mean(), 1, rtol=0.03)


def mean_estimate(model):
    estimates = jax.jit(jax.vmap(lambda key: gauss_newton_bartlett(model, WEIGHTS / 2, key)))(KEYS)
    assert estimates.min() >= 0
    return estimates.mean(0)


def test_gnbs_mean_is_softmax_regressions_gauss_newton_diagonal():
    p = jax.nn.softmax(ROWS @ WEIGHTS / 2)
    expected = (ROWS**2).T @ (p * (1 - p)) / len(ROWS)
    np.testing.assert_allclose(mean_estimate(lambda w: ROWS @ w), expected, rtol=0.05)


def test_gnb_weights_a_mix_of_terms_as_the_loss_does():
    """For logits linear in the parameters, the Gauss–Newton matrix is the Hessian."""
    fractions = jnp.array([0.5, 0, 2, 1])

    def compute_loss(w):
        binary = optax.sigmoid_binary_cross_entropy(ROWS @ w, jnp.zeros((4, 4))).sum()
        labels = jnp.zeros(4, int)
        return 0.3 * binary + fractions @ optax.softmax_cross_entropy_with_integer_labels(
            ROWS.T @ w, labels
        )

    expected = jnp.einsum("ijij->ij", jax.hessian(compute_loss)(WEIGHTS / 2))
    results = mean_estimate(
        lambda w: [Bernoulli(ROWS @ w, 0.3), Categorical(ROWS.T @ w, fractions)]
    )
    np.testing.assert_allclose(results, expected, rtol=0.05)
