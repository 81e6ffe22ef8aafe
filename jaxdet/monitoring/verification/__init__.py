"""Scoring each item again in a crop, and the data that a model for those crops trains on."""
