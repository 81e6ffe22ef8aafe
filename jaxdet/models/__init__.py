"""Networks, their weights, and the JAX back end that runs them."""
