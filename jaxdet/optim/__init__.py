"""Sophia, its Hessian estimators, and Muon's step. Nothing here is particular to detectors."""

from jaxdet.optim.hessian import Bernoulli, Categorical, gauss_newton_bartlett, hutchinson
from jaxdet.optim.orthogonal import orthogonalize
from jaxdet.optim.transforms import SophiaState, scale_by_sophia, sophia

__all__ = [
    "Bernoulli",
    "Categorical",
    "SophiaState",
    "gauss_newton_bartlett",
    "hutchinson",
    "orthogonalize",
    "scale_by_sophia",
    "sophia",
]
