"""Weights files, other tools' checkpoints, and transferring weights between models."""

from jaxdet.models.weights.file import read_model, write_model

__all__ = ["read_model", "write_model"]
