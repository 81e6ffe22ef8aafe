"""Per-frame analysis, which turns detections into a judgement of each worker's items."""
