"""Decoding and encoding video files and camera streams."""
