"""Choosing frames to label, and pre-labelling them."""
