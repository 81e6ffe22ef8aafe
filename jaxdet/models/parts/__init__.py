"""The Flax modules that networks are assembled from."""
