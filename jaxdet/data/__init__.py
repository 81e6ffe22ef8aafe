"""Datasets: one reader for each format, into one `Dataset`."""
