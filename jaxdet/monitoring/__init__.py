"""PPE monitoring: detections become verdicts, tracks, events and a report."""
