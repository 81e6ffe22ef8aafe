"""Inference from images to `Detections`, on any back end."""
