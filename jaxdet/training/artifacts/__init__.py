"""A run's outputs: checkpoints, metrics, figures and progress."""
