"""Label assignment and the detection loss."""
