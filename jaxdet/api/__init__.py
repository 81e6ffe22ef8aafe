"""The functions behind the commands. JAX is imported only by those that need it."""
