"""Training: the config, data loader, step, trainer and run directory."""
