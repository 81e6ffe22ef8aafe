"""Shared types and utilities: detections, geometry, errors and logging."""
