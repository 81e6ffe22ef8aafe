"""Decoding a helmet's stickers, in one frame and over many."""
