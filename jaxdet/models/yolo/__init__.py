"""The YOLO family's network, its `ModelSpec`, and the papers' variants."""
