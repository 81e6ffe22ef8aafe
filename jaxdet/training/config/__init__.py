"""A run's settings: their schema, their sources and their defaults."""
