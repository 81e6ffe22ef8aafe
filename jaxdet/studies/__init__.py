"""Fair comparisons of optimizers, models and settings."""
