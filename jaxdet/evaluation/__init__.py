"""Scores and plots of `Detections` against labels."""
