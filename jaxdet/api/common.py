"""Helpers shared by the public functions."""

import importlib.util
import os

from jaxdet.core.errors import JaxdetError

FULL_INSTALL_ADVICE = (
    "For the full jaxdet, run `pip install .` in a clone, in a new environment of Python 3.12 to "
    "3.14."
)

Location = str | os.PathLike[str]


def has_jax() -> bool:
    return all(map(importlib.util.find_spec, ("jax", "flax", "jaxdet.models")))


def require_jax(alternative: str = "") -> None:
    if not has_jax():
        raise JaxdetError(f"this needs JAX. {FULL_INSTALL_ADVICE}{alternative}")
